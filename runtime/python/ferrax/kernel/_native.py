"""The kernel's part of the extension module. Its types are in `_native.pyi`."""

from ferrax import _core

Kernel = _core.kernel.Kernel
Writer = _core.kernel.Writer
version = _core.__version__
