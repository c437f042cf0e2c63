"""The five sizes of YOLO11."""

from dataclasses import dataclass

from mmxspec_core.utils.errors import ConfigError

STRIDES = (8, 16, 32)


@dataclass(frozen=True)
class Arch:
    channels: tuple[int, int, int, int, int]  # at strides 2 to 32
    depth: int  # inner blocks in each C3k2 and C2PSA
    nested: bool  # whether the early C3k2 blocks also contain C3k blocks, rather than single bottlenecks

    @property
    def neck_channels(self) -> tuple[int, ...]:
        """The neck's output channels at P3, P4 and P5."""
        return self.channels[2:]

    @property
    def backbone_channels(self) -> tuple[int, ...]:
        """The backbone's output channels at P3, P4 and P5. Its P3 has as many as its P4."""
        return self.channels[3], *self.channels[3:]


_ARCHS = {
    "n": Arch((16, 32, 64, 128, 256), depth=1, nested=False),
    "s": Arch((32, 64, 128, 256, 512), depth=1, nested=False),
    "m": Arch((64, 128, 256, 512, 512), depth=1, nested=True),
    "l": Arch((64, 128, 256, 512, 512), depth=2, nested=True),
    "x": Arch((96, 192, 384, 768, 768), depth=2, nested=True),
}


def get_arch(name: str) -> Arch:
    if not isinstance(name, str) or name not in _ARCHS:
        raise ConfigError(f"arch={name!r}: expected one of {', '.join(_ARCHS)}")
    return _ARCHS[name]
