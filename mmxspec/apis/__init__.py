"""What the commands do, for Python callers."""

from mmxspec.apis.data import align, browse, check
from mmxspec.apis.demo import demo
from mmxspec.apis.explaining import explain
from mmxspec.apis.exporting import export
from mmxspec.apis.inferencer import PairInferencer
from mmxspec.apis.profiling import profile
from mmxspec.apis.studying import study
from mmxspec.apis.testing import load_model_config, test
from mmxspec.apis.training import train
from mmxspec.config.loading import load_config
from mmxspec_core.evaluation.scoring import score
from mmxspec_core.inference.predicting import predict

__all__ = [
    "PairInferencer",
    "align",
    "browse",
    "check",
    "demo",
    "explain",
    "export",
    "load_config",
    "load_model_config",
    "predict",
    "profile",
    "score",
    "study",
    "test",
    "train",
]
