"""The errors that callers of `mmxspec.apis` can catch."""

from mmxspec_core.utils.errors import ConfigError, InputError

__all__ = ["ConfigError", "InputError"]
