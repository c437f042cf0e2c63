from mmxspec.engine.hooks.checkpoint import SafeCheckpointHook
from mmxspec.engine.hooks.ema import YOLO11EMAHook
from mmxspec.engine.hooks.mosaic_cutoff import MosaicCutoffHook
from mmxspec.engine.hooks.non_finite import NonFiniteHook
from mmxspec.engine.hooks.progress import ProgressHook
from mmxspec.engine.hooks.report import ReportHook
from mmxspec.engine.hooks.reproducibility import RepeatableEpochHook
from mmxspec.engine.loop import PairTrainLoop
from mmxspec.engine.muon import MuonAdamW
from mmxspec.engine.optim import YOLO11OptimConstructor, YOLO11OptimWrapper
from mmxspec.engine.runner import PairRunner
from mmxspec.engine.scheduler import YOLO11Scheduler

__all__ = [
    "MosaicCutoffHook",
    "MuonAdamW",
    "NonFiniteHook",
    "PairRunner",
    "PairTrainLoop",
    "ProgressHook",
    "RepeatableEpochHook",
    "ReportHook",
    "SafeCheckpointHook",
    "YOLO11EMAHook",
    "YOLO11OptimConstructor",
    "YOLO11OptimWrapper",
    "YOLO11Scheduler",
]
