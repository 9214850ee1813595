"""IPython's configuration: options, profiles, extensions and startup files."""

from __future__ import annotations

import faulthandler
import logging
import os
import sys
from typing import TYPE_CHECKING, Any

from IPython.core.application import BaseIPythonApplication, base_aliases, base_flags
from IPython.core.shellapp import InteractiveShellApp, shell_aliases, shell_flags
from traitlets import Unicode

from ferrax._src.notebook.ipython import magics
from ferrax.kernel import _compat, _streams
from ferrax.kernel._executor import Executor
from ferrax.kernel._magics import KernelMagics

if TYPE_CHECKING:
    from ferrax.kernel._interrupts import Interrupts
    from ferrax.kernel._native import Kernel


class IPKernelApp(BaseIPythonApplication, InteractiveShellApp):
    """Named as in ipykernel, so that `ipython_kernel_config.py` applies as it is."""

    name = "ipython-kernel"
    aliases: Any = {**base_aliases, **shell_aliases}  # noqa: RUF012
    flags: Any = {**base_flags, **shell_flags}  # noqa: RUF012
    connection_file = Unicode()
    kernel: Executor

    def init_crash_handler(self) -> None:
        """Keep Python's own hook: IPython's asks for a bug report about IPython."""

    def load_shell(self, native: Kernel, interrupts: Interrupts) -> None:
        # Crashes and configuration errors go to the launcher's log, not to a cell.
        log = os.fdopen(os.dup(2), "w", buffering=1, errors="replace")
        faulthandler.enable(log)
        for handler in self.log.handlers:
            if isinstance(handler, logging.StreamHandler) and handler.stream is sys.stderr:
                handler.setStream(log)

        self.init_path()
        # Libraries take this section as the sign of a kernel.
        self.config.IPKernelApp.connection_file = self.connection_file
        self.kernel = Executor(
            native, interrupts, parent=self, profile_dir=self.profile_dir, user_ns=self.user_ns
        )
        self.shell = self.kernel.shell
        self.kernel.shell.configurables.append(self)
        self.kernel.shell.register_magics(KernelMagics)
        self.kernel.shell.magics_manager.register_alias("more", "less")
        magics.register(self.kernel.shell)
        _compat.install()
        _streams.install(native)

    def run_startup_code(self) -> None:
        def run() -> None:
            self.init_gui_pylab()
            self.init_extensions()
            self.init_code()

        # Outside the loop, so that startup code may use `asyncio.run`.
        self.kernel.loop.prepare(run)
