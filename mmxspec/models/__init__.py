from mmxspec.models.backbones.timm_backbone import TimmBackbone
from mmxspec.models.backbones.two_stream import TwoStreamBackbone
from mmxspec.models.backbones.yolo11 import YOLO11Backbone
from mmxspec.models.data_preprocessors.pair import PairDataPreprocessor
from mmxspec.models.data_preprocessors.tard import TARDDataPreprocessor
from mmxspec.models.dense_heads.yolo11_head import YOLO11Head
from mmxspec.models.dense_heads.yolo11_head_module import YOLO11HeadModule
from mmxspec.models.detectors.fusion_losses import build_detector_with_fusion_losses
from mmxspec.models.detectors.pair_detector import PairDetector
from mmxspec.models.fusions.basic import ConcatFusion, SumFusion
from mmxspec.models.layers.blank_noise import BlankNoise
from mmxspec.models.layers.realign import Realign
from mmxspec.models.losses.consistency import CrossScaleConsistencyLoss
from mmxspec.models.losses.mutual_information import MutualInformationLoss
from mmxspec.models.necks.sscf import SSCF
from mmxspec.models.necks.yolo11_pafpn import YOLO11PAFPN
from mmxspec.models.task_modules.assigner import YOLO11Assigner

__all__ = [
    "SSCF",
    "YOLO11PAFPN",
    "BlankNoise",
    "ConcatFusion",
    "CrossScaleConsistencyLoss",
    "MutualInformationLoss",
    "PairDataPreprocessor",
    "PairDetector",
    "Realign",
    "SumFusion",
    "TARDDataPreprocessor",
    "TimmBackbone",
    "TwoStreamBackbone",
    "YOLO11Assigner",
    "YOLO11Backbone",
    "YOLO11Head",
    "YOLO11HeadModule",
    "build_detector_with_fusion_losses",
]
