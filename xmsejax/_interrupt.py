"""Ctrl-C in the ``xmsejax`` command."""

import signal
import sys
from pathlib import Path


def let_ctrl_c_end_the_command() -> None:
    """Leave Ctrl-C to the system, since Python would wait for XLA to finish compiling or running.

    The package calls this before it imports JAX, which takes a second. Any other program keeps its handler.
    """
    # Python sets sys.argv[0] to "-m" while it looks for the module, whose name precedes its arguments.
    program = sys.orig_argv[-len(sys.argv)] if sys.argv[0] == "-m" else Path(sys.argv[0]).name
    is_command = program in ("xmsejax", "xmsejax.exe")
    if is_command and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
