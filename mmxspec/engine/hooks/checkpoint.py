from collections.abc import Sequence
from pathlib import Path

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from mmxspec.capabilities import cuda_graph_safe, weight_neutral
from mmxspec.datasets.wrappers import list_pair_datasets
from mmxspec.engine.logging import log_message
from mmxspec_core.evaluation.coco import AP
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.files import write_text
from mmxspec_core.utils.run_paths import LAST, list_epoch_checkpoints
from mmxspec_core.utils.text import format_suggestion

_RULE_SIGNS = {"greater": 1, "less": -1}
_GREATER_KEYWORDS = ("AP", "AR@", "precision", "recall", "acc", "auc", "IoU")
_LESS_KEYWORDS = ("miss_rate", "loss")


def _infer_rule(metric: str) -> str:
    for rule, keywords in ("greater", _GREATER_KEYWORDS), ("less", _LESS_KEYWORDS):
        if any(keyword in metric for keyword in keywords):
            return rule
    raise ConfigError(f"save_best={metric}: cannot tell whether a higher value is better; set rule to greater or less")


@HOOKS.register_module()
@cuda_graph_safe
@weight_neutral
class SafeCheckpointHook(Hook):
    """Saves each epoch once it has been validated, and removes an old file only when the new one is on disk.

    MMEngine's hook removes first, and saves before the validation, whose best score a resumed run would then lack.

    Args:
        interval: The number of epochs between checkpoints. The last epoch is always saved; -1 saves no other.
        max_keep_ckpts: How many of the latest checkpoints to keep; -1 keeps all.
        save_best: One or more metrics for whose best epoch the weights are kept too; `auto` is the first metric.
            No epoch is selected if the run validates on a test split.
        rule: `greater` or `less`, or one for each metric. By default it follows from the metric's name.
        by_epoch, save_last: Accepted from MMEngine's configs, and must be True.
    """

    priority = "VERY_LOW"

    def __init__(
        self,
        interval: int = 1,
        max_keep_ckpts: int = 2,
        save_best: str | Sequence[str] | None = AP,
        rule: str | Sequence[str] | None = None,
        by_epoch: bool = True,
        save_last: bool = True,
    ) -> None:
        if not (by_epoch and save_last):
            raise ConfigError(f"by_epoch={by_epoch}, save_last={save_last}: the checkpoint hook needs both to be True")
        metrics = [save_best] if isinstance(save_best, str) else list(save_best or ())
        rules = [rule] * len(metrics) if rule is None or isinstance(rule, str) else list(rule)
        if len(rules) != len(metrics) or not set(rules) <= {None, *_RULE_SIGNS}:
            raise ConfigError(f"rule={rule}: expected greater or less, or one for each of save_best={metrics}")
        self.interval = interval
        self.max_keep_ckpts = max_keep_ckpts
        self._rules = dict(zip(metrics, rules, strict=True))

    def before_train(self, runner: Runner) -> None:
        """Reject what can be seen to be an unknown metric now, rather than at the first validation."""
        self._saved_epoch = runner.epoch
        if runner.val_loop is None:
            return
        if self._rules and any(dataset.is_test_split for dataset in list_pair_datasets(runner.val_dataloader.dataset)):
            log_message("No best checkpoint is saved, as it would be selected on the test split; --holdout gives one")
            self._rules = {}
            runner.message_hub.update_info("best", {})  # A resumed format-1 run has one.
        prefixes = [metric.prefix for metric in runner.val_evaluator.metrics]
        for metric in self._rules.keys() - {"auto"}:
            if all(prefixes) and not metric.startswith(tuple(f"{prefix}/" for prefix in prefixes)):
                expected = " or ".join(f"{prefix}/" for prefix in prefixes)
                raise ConfigError(f"save_best={metric} is not a metric of val_evaluator; expected auto, or {expected}*")

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float]) -> None:
        best = runner.message_hub.get_info("best") or {}
        for name, configured_rule in self._rules.items():
            metric = next(iter(metrics), name) if name == "auto" else name
            if metric not in metrics:
                if runner.cfg.get("train_cfg") and runner.epoch:
                    self._save(runner, is_due=True)  # so that the run can resume with a valid name
                raise ConfigError(
                    f"save_best={metric} is not a metric of val_evaluator{format_suggestion(metric, metrics)}"
                )
            rule, previous = configured_rule or _infer_rule(metric), best.get(metric)
            if (
                not previous
                or previous["rule"] != rule
                or _RULE_SIGNS[rule] * (metrics[metric] - previous["score"]) > 0
            ):
                best[metric] = dict(score=metrics[metric], epoch=runner.epoch, rule=rule)
        runner.message_hub.update_info("best", best)

    def before_train_epoch(self, runner: Runner) -> None:
        self._save(runner, is_due=self.interval > 0 and runner.epoch % self.interval == 0)

    def after_train(self, runner: Runner) -> None:
        self._save(runner, is_due=True)

    @master_only
    def _save(self, runner: Runner, is_due: bool) -> None:
        work_dir, epoch = Path(runner.work_dir), runner.epoch
        if epoch == self._saved_epoch:
            return
        outdated_paths = []
        for metric, best in (runner.message_hub.get_info("best") or {}).items():
            if best["epoch"] == epoch:
                stem = f"best_{metric.replace('/', '_')}_epoch_"
                runner.save_checkpoint(work_dir, f"{stem}{epoch}.pth", save_optimizer=False)
                outdated_paths += [work_dir / f"{stem}{earlier_epoch}.pth" for earlier_epoch in range(epoch)]
        if is_due:
            runner.save_checkpoint(work_dir, f"epoch_{epoch}.pth")
            write_text(str(work_dir / f"epoch_{epoch}.pth"), work_dir / LAST)
            if self.max_keep_ckpts > 0:
                paths = [path for number, path in list_epoch_checkpoints(work_dir).items() if number <= epoch]
                outdated_paths += paths[self.max_keep_ckpts :]
        for path in outdated_paths:
            path.unlink(missing_ok=True)
