from mmxspec.datasets.batching import PairSampler, pair_collate
from mmxspec.datasets.dataset import PairDataset
from mmxspec.datasets.transforms.corruptions import CameraFault, RandomCameraFault
from mmxspec.datasets.transforms.geometry import PairAffine, PairFlip
from mmxspec.datasets.transforms.jitter import PairJitter
from mmxspec.datasets.transforms.letterbox import PairLetterbox
from mmxspec.datasets.transforms.loading import LoadPair
from mmxspec.datasets.transforms.mosaic import PairMosaic
from mmxspec.datasets.transforms.packing import PackPair
from mmxspec.datasets.wrappers import ClassBalancedDataset, ConcatDataset, RepeatDataset

__all__ = [
    "CameraFault",
    "ClassBalancedDataset",
    "ConcatDataset",
    "LoadPair",
    "PackPair",
    "PairAffine",
    "PairDataset",
    "PairFlip",
    "PairJitter",
    "PairLetterbox",
    "PairMosaic",
    "PairSampler",
    "RandomCameraFault",
    "RepeatDataset",
    "pair_collate",
]
