"""Backbones from timm, which is imported only when one is used because its import is slow."""

from collections.abc import Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from mmdet.utils import OptMultiConfig
from mmengine.registry import MODELS
from torch import Tensor, nn

from mmxspec.capabilities import checkpoint_safe
from mmxspec.models.backbones.freezable import FreezableBackbone
from mmxspec_core.utils.errors import ConfigError, InputError, summarize_error
from mmxspec_core.utils.text import format_suggestion


def _to_timm_source(model_name: str) -> str:
    """Add the prefix by which timm tells a directory or a hub repository from a name in its registry."""
    if model_name.startswith(("hf-hub:", "local-dir:")):
        return model_name
    directory = Path(model_name).expanduser()
    if (directory / "config.json").is_file() or directory.is_absolute() or model_name.startswith("."):
        return f"local-dir:{directory.resolve()}"
    return f"hf-hub:{model_name}" if "/" in model_name else model_name


def _check_architecture(architecture: str) -> None:
    import timm

    if not timm.is_model(architecture):
        raise ConfigError(
            f"TimmBackbone: {architecture!r} is not in timm's registry"
            f"{format_suggestion(architecture, timm.list_models())} "
            "(a hub name or directory is resolved by mmxspec.apis.load_config)"
        )


def resolve_timm_config(cfg: dict[str, Any]) -> dict[str, Any]:
    """Store in `cfg` what builds the model offline, and return the preprocessor settings that its weights expect.

    For a hub repository or a directory this reads `config.json`, which contains no code.
    """
    import timm

    if not isinstance(cfg.get("model_name"), str):
        raise ConfigError(f"TimmBackbone: model_name={cfg.get('model_name')!r}: expected a timm name or a directory")
    source, identifier = timm.models.parse_model_name(_to_timm_source(cfg["model_name"]))
    try:
        if source is None:
            _check_architecture(identifier)
            weights_cfg = timm.models.get_pretrained_cfg(identifier)
            metadata, architecture, model_args = weights_cfg.to_dict() if weights_cfg else {}, identifier, {}
        elif source == "local-dir":
            metadata, architecture, model_args = timm.models._hub.load_model_config_from_path(identifier)
            cfg["model_name"] = identifier  # absolute, so that the run resumes from any working directory
        else:
            metadata, architecture, model_args = timm.models.load_model_config_from_hf(identifier)
    except (OSError, RuntimeError, ValueError, KeyError) as error:
        raise ConfigError(f"TimmBackbone: model_name={cfg['model_name']!r}: {summarize_error(error)}") from error
    cfg["architecture"] = architecture
    if model_args:
        cfg["model_args"] = {**model_args, **(cfg.get("model_args") or {})}
    mean = metadata.get("mean", timm.data.IMAGENET_DEFAULT_MEAN)
    std = metadata.get("std", timm.data.IMAGENET_DEFAULT_STD)
    return dict(mean=[255 * value for value in mean], std=[255 * value for value in std], bgr_to_rgb=True)


def _split_module_name(name: str) -> list[str]:
    """timm's feature extractors rename `stages.0` to `stages_0`, or move it to `model.stages.0`."""
    return name.removeprefix("model.").replace("_", ".").split(".")


@MODELS.register_module()
@checkpoint_safe
class TimmBackbone(FreezableBackbone):
    """The feature extractor of a timm model. Only `init_weights` downloads or reads files.

    Args:
        model_name: A name in timm's registry (`resnet18.a1_in1k`), a hub repository (`timm/resnet18.a1_in1k`) or a
            directory that timm saved.
        pretrained: Load its weights in `init_weights`. `load_config` then sets the preprocessor's `mean`, `std` and
            `bgr_to_rgb` to what they expect, unless the config sets one of them.
        input_channels: The channel count of the input.
        out_indices: The feature levels to output. Default: timm's.
        frozen_stages: -1 freezes nothing, 0 the stem, and 1 to 4 also the stages up to stride 4, 8, 16 or 32.
        norm_eval: Keep the BN statistics fixed during training.
        model_args: Arguments of the model's constructor, such as `drop_path_rate` or `img_size`.
        architecture: The registry name that `model_name` resolves to. `load_config` sets it.

    Shape:
        (batch, input_channels, height, width) to one (batch, channels, height / stride, width / stride) tensor for
        each entry of `out_channels` and `out_strides`.
    """

    def __init__(
        self,
        model_name: str,
        pretrained: bool = False,
        input_channels: int = 3,
        out_indices: Sequence[int] | None = None,
        frozen_stages: int = -1,
        norm_eval: bool = False,
        model_args: dict[str, Any] | None = None,
        architecture: str | None = None,
        init_cfg: OptMultiConfig = None,
    ) -> None:
        super().__init__(frozen_stages, norm_eval, init_cfg)
        import timm

        architecture = architecture or model_name.removeprefix("timm/")
        _check_architecture(architecture)
        if pretrained and init_cfg:
            raise ConfigError("TimmBackbone: pretrained=True and init_cfg both initialize it; remove one")
        self._model_args = dict(model_args or {})
        # The factory's own parameters, such as `checkpoint_path`, would read files.
        reserved = self._model_args.keys() & {*signature(timm.create_model).parameters, "in_chans", "features_only"}
        if reserved:
            raise ConfigError(f"TimmBackbone: model_args must not contain {', '.join(sorted(reserved))}")
        self._model_args["features_only"] = True
        if out_indices is not None:
            self._model_args["out_indices"] = tuple(out_indices)
        self.model_name = model_name
        self.pretrained = pretrained
        self.timm_model: Any = timm.create_model(architecture, in_chans=input_channels, **self._model_args)

        feature_info: Any = self.timm_model.feature_info
        self.out_indices = tuple(feature_info.out_indices)
        self.out_channels = tuple(feature_info.channels())
        self.out_strides = tuple(feature_info.reduction())
        self._outputs_nhwc = getattr(self.timm_model, "output_fmt", None) == "NHWC"
        self.train()

    def init_weights(self) -> None:
        if not self.pretrained:
            super().init_weights()
            return
        import timm

        try:
            source = timm.create_model(_to_timm_source(self.model_name), pretrained=True, **self._model_args)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"cannot load the pretrained weights: {summarize_error(error)}", self.model_name
            ) from error
        self.timm_model.load_state_dict(source.state_dict())
        self.is_init = True

    def get_frozen_modules(self) -> list[nn.Module]:
        """timm declares only the last module of each stage, so a stage is everything defined up to that one."""
        if self.frozen_stages < 0:
            return []
        stages = self.timm_model.feature_info.info
        frozen_stages = [stage for stage in stages if stage["reduction"] <= 2 ** (self.frozen_stages + 1)]
        boundary = _split_module_name((frozen_stages[-1] if frozen_stages else stages[0])["module"])
        modules: list[nn.Module] = []
        for name, module in self.timm_model.named_modules():
            path = _split_module_name(name)
            if path == boundary:
                return [*modules, module] if frozen_stages else modules
            is_ancestor = name in ("", "model") or path == boundary[: len(path)]
            if not is_ancestor:
                modules.append(module)
        raise ConfigError(f"frozen_stages={self.frozen_stages}: {self.model_name} has no module {'.'.join(boundary)}")

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        feats = self.timm_model(images)
        if self._outputs_nhwc:
            return tuple(feat.permute(0, 3, 1, 2) for feat in feats)
        return tuple(feats)
