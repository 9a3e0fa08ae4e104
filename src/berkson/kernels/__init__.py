"""The compiled kernels. One source is built for each instruction set; `extension` is the fastest build for this CPU."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from berkson.kernels.cpu import get_supported_builds

SUPPORTED_BUILDS = get_supported_builds()
BUILD = os.environ.get("BERKSON_KERNELS") or SUPPORTED_BUILDS[-1]
if BUILD not in SUPPORTED_BUILDS:
    raise ImportError(f"BERKSON_KERNELS is {BUILD!r}, but this CPU can run only: {', '.join(SUPPORTED_BUILDS)}")

if TYPE_CHECKING:
    from berkson.kernels import _baseline as extension
else:
    extension = import_module(f"berkson.kernels._{BUILD}")


def restore_loss(class_name: str, *arguments: object) -> object:
    """Unpickle a loss with this process's build: the CPU may not support the build that pickled it."""
    return getattr(extension, class_name)(*arguments)


__all__ = ["BUILD", "SUPPORTED_BUILDS", "extension"]
