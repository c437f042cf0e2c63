import logging
from collections import Counter
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import master_only
from mmengine.hooks import CheckpointHook, EMAHook, ParamSchedulerHook
from mmengine.logging import MMLogger
from mmengine.model import convert_sync_batchnorm, is_model_wrapper, revert_sync_batchnorm
from mmengine.optim import OptimWrapper
from mmengine.registry import MODEL_WRAPPERS, RUNNERS
from mmengine.runner import BaseLoop, EpochBasedTrainLoop, Runner
from mmyolo.models.detectors import YOLODetector
from torch import nn
from torch.utils.data import DataLoader

from mmxspec.checkpoint.format import Checkpoint, read_checkpoint, select_model_weights, write_checkpoint
from mmxspec.checkpoint.model_spec import get_model_spec
from mmxspec.checkpoint.pretrained import Pretrained
from mmxspec.checkpoint.work_dir import write_run_record
from mmxspec.config.components import find_component, is_component_of
from mmxspec.config.loading import OVERRIDES_KEY, format_config
from mmxspec.config.resolution import resolve_config
from mmxspec.config.testing import build_test_config
from mmxspec.config.validation import validate_config
from mmxspec.deploy.detectors import ExportedDetector
from mmxspec.engine.hooks.leakage import LeakageHook
from mmxspec.engine.hooks.realign import RealignHook
from mmxspec.engine.launch import start_distributed
from mmxspec.engine.logging import log_message
from mmxspec.engine.loop import PairTrainLoop
from mmxspec.engine.machine import select_device, set_thread_count
from mmxspec.engine.recipe import compute_lr_scale, fit_optimizer
from mmxspec.engine.scheduler import YOLO11Scheduler
from mmxspec.engine.start import Start, prepare_start
from mmxspec.engine.training_state import collect_checkpoint, collect_provenance, restore_training_state
from mmxspec.engine.workers import WorkerInitializer, configure_start_method
from mmxspec.models.layers.conv import fuse_conv_and_bn
from mmxspec_core.inference.model_spec import ModelSpec
from mmxspec_core.utils.allocator import keep_freed_memory
from mmxspec_core.utils.errors import ConfigError
from mmxspec_core.utils.files import write_text

_LAUNCH_KEYS = ("work_dir", "resume", "launcher", "device", OVERRIDES_KEY)
_RUNNER_COUNTS: Counter[str] = Counter()  # by timestamp


@RUNNERS.register_module()
class PairRunner(Runner):
    """MMEngine's runner with a resolved config, a quiet console, and checkpoints that open without running code."""

    loaded_spec: ModelSpec | None = None  # of the model that is evaluated, resumed or fine-tuned
    _source_cfg: Config | None = None  # unresolved, until `val` or `test` has fitted it to the model in `load_from`
    _is_evaluating_file = False
    # Set by MMEngine
    cfg: Config
    model: Any
    _load_from: str | None
    _timestamp: str
    _hooks: list[Any]
    optim_wrapper: Any
    param_schedulers: Any

    @classmethod
    def from_cfg(cls, cfg: Config, prefer_work_dir: bool = False, is_test_config: bool = False) -> "PairRunner":
        """Build a runner.

        Args:
            prefer_work_dir: As the `--resume` flag without a path; see `prepare_start`.
            is_test_config: Whether `cfg` comes from `build_test_config`.
        """
        source_cfg = cfg if isinstance(cfg, Config) else Config(cfg)
        # MMEngine would format the config with yapf three times, for its logs.
        cfg = Config(source_cfg.to_dict(), source_cfg.text or "\n", source_cfg.filename, format_python_code=False)
        cfg.setdefault("work_dir", str(Path("work_dirs", Path(cfg.filename or "run").stem)))
        validate_config(cfg)
        start_distributed(cfg)
        start = prepare_start(cfg, prefer_work_dir) if cfg.get("train_cfg") else Start(None, [])
        resolve_config(cfg)
        if select_device(cfg.get("device")).type == "cpu":
            loader = cfg.get("train_dataloader") or cfg.get("test_dataloader") or cfg.val_dataloader
            set_thread_count(loader.num_workers)
        keep_freed_memory()

        runner = super().from_cfg(cfg)
        runner._source_cfg = None if is_test_config else deepcopy(source_cfg)
        runner._is_evaluating_file = is_test_config
        runner.register_hook(LeakageHook())  # First, as it fills the cache of decoded pairs.
        runner.register_hook(RealignHook())  # The model's config alone decides whether it realigns.
        if start.resume_path:
            runner._resume, runner._load_from = True, str(start.resume_path)
        for message in start.messages:
            log_message(message)
        return runner

    @property
    def detector(self) -> nn.Module:
        return self.model.module if is_model_wrapper(self.model) else self.model

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        self.device = select_device(self.cfg.get("device"))
        if self.device.type == "cuda" and self.device.index is not None:
            torch.cuda.set_device(self.device)
        super().setup_env(configure_start_method(env_cfg))
        # MMEngine shares the logger, the message hub and the visualizer of runners that have the same timestamp.
        _RUNNER_COUNTS[self._timestamp] += 1
        if _RUNNER_COUNTS[self._timestamp] > 1:
            self._timestamp += f"_{_RUNNER_COUNTS[self._timestamp]}"

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        if self.cfg.get("log_level") is None:
            logger.handlers[0].setLevel(logging.ERROR)  # the console's; the log file still gets everything
        return logger

    @staticmethod
    def build_dataloader(dataloader: Any, seed: int | None = None, diff_rank_seed: bool = False) -> DataLoader:
        loader = Runner.build_dataloader(dataloader, seed, diff_rank_seed)
        loader.worker_init_fn = WorkerInitializer(loader.worker_init_fn)
        return loader

    def build_train_loop(self, loop: BaseLoop | dict[str, Any]) -> BaseLoop:
        """MMEngine's epoch-based loop becomes `PairTrainLoop`, which extends it."""
        if isinstance(loop, dict):
            loop = dict(loop)
            by_epoch = loop.pop("by_epoch", True)
            if "type" not in loop or find_component(loop, "train_cfg") is EpochBasedTrainLoop:
                loop["type"] = PairTrainLoop
            if not (by_epoch and is_component_of(loop, "train_cfg", PairTrainLoop)):
                raise ConfigError(
                    f"train_cfg={self.cfg.train_cfg}: expected PairTrainLoop, a subclass of it, or "
                    "EpochBasedTrainLoop; training by iteration is not supported"
                )
        return super().build_train_loop(loop)

    def register_default_hooks(self, hooks: dict[str, Any] | None = None) -> None:
        """Any hook can be set to None. MMEngine's `CheckpointHook` becomes `SafeCheckpointHook`."""
        hooks = {"checkpoint": dict(type="SafeCheckpointHook"), **(hooks or {})}
        if find_component(hooks["checkpoint"], "default_hooks") is CheckpointHook:
            hooks["checkpoint"] = {**hooks["checkpoint"], "type": "SafeCheckpointHook"}
        mmengine_names = "runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint"
        super().register_default_hooks({name: hook for name, hook in hooks.items() if hook or name in mmengine_names})

    def wrap_model(self, model_wrapper_cfg: Any, model: nn.Module) -> nn.Module:
        """As MMEngine's method, but on `self.device`, which may be a CPU."""
        model = model.to(self.device)
        if not self.distributed or self.cfg.get("train_cfg") is None:  # Testing has no gradients to reduce.
            return revert_sync_batchnorm(model)
        if self.cfg.get("sync_bn"):
            model = convert_sync_batchnorm(model, self.cfg.sync_bn)
        defaults = dict(type="MMDistributedDataParallel", module=model)
        if self.device.type == "cuda":
            defaults["device_ids"] = [torch.cuda.current_device()]
        if model_wrapper_cfg is not None:
            return MODEL_WRAPPERS.build(model_wrapper_cfg, default_args=defaults)
        defaults["find_unused_parameters"] = self.cfg.get("find_unused_parameters", False)
        wrapper = MODEL_WRAPPERS.build(defaults)
        wrapper.broadcast_buffers = False  # The constructor argument of this name is deprecated.
        return wrapper

    def _compute_auto_scale(self, optim_wrapper: dict[str, Any], fitted: dict[str, Any], batch_size: int) -> float:
        if "base_batch_size" not in self.auto_scale_lr:
            raise ConfigError("auto_scale_lr.enable is set, but auto_scale_lr.base_batch_size is not")
        is_sgd = is_component_of(fitted["optimizer"], "optim_wrapper", torch.optim.SGD)
        if is_sgd and isinstance(self.detector, YOLODetector):
            log_message("auto_scale_lr: the lr is kept, as a YOLO loss is a sum over the batch and scales SGD's steps")
            return 1.0
        scale = compute_lr_scale(optim_wrapper, fitted, batch_size, self.auto_scale_lr["base_batch_size"])
        log_message(f"auto_scale_lr: the lr is multiplied by {scale:.3g}")
        return scale

    def build_optim_wrapper(self, optim_wrapper: Any) -> OptimWrapper:
        """Apply `short_run`, `nominal_batch_size`, `pretrained_lr_factor` and `auto_scale_lr`, each once."""
        if not isinstance(optim_wrapper, dict):
            return super().build_optim_wrapper(optim_wrapper)
        loader = self.train_dataloader
        batch_size = loader.batch_sampler.batch_size * self.world_size
        short_run = self.cfg.get("short_run")
        fitted, message = fit_optimizer(optim_wrapper, short_run, len(loader.dataset), self.max_epochs, batch_size)
        if message:
            log_message(message)
        if self.cfg.get("load_from") and (factor := self.cfg.get("pretrained_lr_factor")):
            fitted["optimizer"]["lr"] *= factor
            log_message(f"Pretrained start: pretrained_lr_factor makes the lr {fitted['optimizer']['lr']:.3g}")
        if (self.auto_scale_lr or {}).get("enable"):
            fitted["optimizer"]["lr"] *= self._compute_auto_scale(optim_wrapper, fitted, batch_size)
        return super().build_optim_wrapper(fitted)

    def _build_param_scheduler(self, scheduler: Any, optim_wrapper: OptimWrapper) -> list[Any]:
        schedulers = [
            {**item, "convert_to_iter_based": True}
            if is_component_of(item, "param_scheduler", YOLO11Scheduler)
            else item
            for item in (scheduler if isinstance(scheduler, list | tuple) else [scheduler])
        ]
        return super()._build_param_scheduler(schedulers, optim_wrapper)

    def scale_lr(self, optim_wrapper: OptimWrapper, auto_scale_lr: Any = None) -> None:
        """`build_optim_wrapper` has applied it."""

    def _maybe_compile(self, target: str) -> None:
        """`PairTrainLoop` applies the `compile` setting."""

    def dump_config(self) -> None:
        """`train` and `test` save the config, as only they know which file it belongs in."""

    @master_only
    def _save_config(self, suffix: str = "") -> None:
        """Save the resolved config, ready to start another run from, and never over the file that it came from."""
        source = Path(self.cfg.filename or "config.py")
        target = Path(self.work_dir, f"{source.stem}{suffix}.py")
        if target.exists() and source.exists() and target.samefile(source):
            target = target.with_stem(f"{target.stem}_resolved")
        settings = {key: value for key, value in self.cfg.to_dict().items() if key not in _LAUNCH_KEYS}
        write_text(format_config(settings), target)

    def build_training_components(self) -> None:
        """Build what MMEngine builds on first use, so that an error in the config shows before any training."""
        if self._train_loop is None or self._is_evaluating_file:
            raise ConfigError("this runner cannot train: its config has no train_cfg, or it has evaluated load_from")
        _ = self.train_loop, self.val_loop
        self.optim_wrapper = self.build_optim_wrapper(self.optim_wrapper)
        if self.param_schedulers is not None:
            self.param_schedulers = self.build_param_scheduler(self.param_schedulers)
            if not any(isinstance(hook, ParamSchedulerHook) for hook in self.hooks):
                raise ConfigError(
                    "param_scheduler needs a ParamSchedulerHook, but default_hooks.param_scheduler has none"
                )
        if sum(isinstance(hook, EMAHook) for hook in self.hooks) > 1:
            raise ConfigError("there are two EMA hooks; set default_hooks.ema=None to use one from custom_hooks")

    def train(self) -> nn.Module:
        self.build_training_components()
        return super().train()

    @master_only
    def record_run(self) -> None:
        """The loop calls this as training starts, so that a rejected resume leaves the stored files as they are."""
        self._save_config()
        write_run_record({**collect_provenance(self), "config": self.cfg.to_dict()}, Path(self.work_dir))

    def _prepare_evaluation(self) -> None:
        """Before the model in `load_from` is evaluated, rebuild whatever depends on its `ModelSpec`."""
        if self._source_cfg is not None and self._load_from and not self._has_loaded:
            cfg, _, messages = build_test_config(self._source_cfg, self._load_from)
            resolve_config(cfg)
            cfg.work_dir = self.work_dir
            self.cfg, self._source_cfg, self._is_evaluating_file = cfg, None, True
            self._load_from, self._resume = cfg.load_from, False
            self.model = self.wrap_model(None, self.build_model(cfg.model))
            self._val_dataloader, self._test_dataloader = cfg.get("val_dataloader"), cfg.get("test_dataloader")
            for name, loop in ("val", self._val_loop), ("test", self._test_loop):
                if isinstance(loop, BaseLoop):  # The caller may have added metrics to its evaluator.
                    loop.dataloader = self.build_dataloader(cfg[f"{name}_dataloader"])
                    loop.evaluator.dataset_meta = loop.dataloader.dataset.metainfo
            for message in messages:
                log_message(message)
        if self._is_evaluating_file:  # A checkpoint's state_dict is already the average.
            self._hooks = [hook for hook in self._hooks if not isinstance(hook, EMAHook)]
            self._save_config("_tested")
        if isinstance(self.detector, ExportedDetector):
            self.loaded_spec = self.detector.runtime.metadata.to_spec()

    def val(self) -> dict[str, float]:
        self._prepare_evaluation()
        return super().val()

    def test(self) -> dict[str, float]:
        self._prepare_evaluation()
        return super().test()

    @master_only
    def save_checkpoint(
        self, out_dir: str, filename: str, *_: Any, save_optimizer: bool = True, meta: Any = None, **__: Any
    ) -> None:
        checkpoint = collect_checkpoint(self, save_optimizer)
        checkpoint["meta"].update(meta or {})
        self.call_hook("before_save_checkpoint", checkpoint=checkpoint)
        write_checkpoint(checkpoint, Path(out_dir, filename))

    def load_checkpoint(self, filename: str, *_: Any, **__: Any) -> Checkpoint:
        """Resuming and evaluation need exactly the stored model. A pretrained file is adapted to this one."""
        self._has_loaded = True
        if not (self._resume or self._is_evaluating_file):
            pretrained = Pretrained(filename)
            self.loaded_spec = pretrained.spec
            log_message(pretrained.load_into(self.detector, self.cfg.classes))
            return {}
        checkpoint = read_checkpoint(filename)
        self.loaded_spec = get_model_spec(checkpoint, filename)
        checkpoint["state_dict"] = select_model_weights(self.detector, checkpoint, filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        self.detector.load_state_dict(checkpoint["state_dict"])
        if self._is_evaluating_file:
            fuse_conv_and_bn(self.detector)
        return checkpoint

    def resume(self, filename: str, *_: Any, **__: Any) -> None:
        """Unlike MMEngine's, this never executes a config that the file holds."""
        self._resume = True
        restore_training_state(self, self.load_checkpoint(filename), filename)
        log_message(f"Resumed after epoch {self.epoch} from {filename}")
