import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmxspec.capabilities import cuda_graph_safe
from mmxspec.datasets.wrappers import list_pair_datasets
from mmxspec.engine.logging import log_message
from mmxspec.models import Realign
from mmxspec_core.dataset_readers.splits import sample_indices_evenly

_SAMPLE_COUNT = 100


@cuda_graph_safe
class RealignHook(Hook):
    """Measures the ratio of unaugmented train pairs that the model's `Realign` would shift, and stores it there."""

    priority = "HIGHEST"  # before the EMA copies the model

    def before_train(self, runner: Runner) -> None:
        realign = getattr(runner.detector.data_preprocessor, "realign", None)
        datasets = list_pair_datasets(runner.train_dataloader.dataset)
        if not (isinstance(realign, Realign) and datasets) or runner.iter:
            return
        pair_keys = [(dataset, index) for dataset in datasets for index in range(len(dataset))]
        is_shifted = []
        for sample_index in sample_indices_evenly(len(pair_keys), _SAMPLE_COUNT):
            dataset, index = pair_keys[sample_index]
            pair = torch.tensor(dataset.load_pair(index)).to(realign.share)
            is_shifted.append(realign.offsets(pair.permute(2, 0, 1)[None]).any())
        realign.share.copy_(torch.stack(is_shifted).float().mean())
        state = "on" if realign.is_on() else "off, as that is over realign.max_share"
        log_message(
            f"{realign.share.item():.0%} of {len(is_shifted)} train pairs look out of register; realignment is {state}"
        )
