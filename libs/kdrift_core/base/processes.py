"""Starting one of our modules as a process of its own."""

import sys

# `python -m` would import a user's `queue.py` from the working directory, and its `-P` needs Python 3.11.
_RUN_MODULE = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


def module_command(module: str, *arguments: str) -> list[str]:
    """The command that runs a module as a script, without the working directory on its import path."""
    return [sys.executable, "-c", _RUN_MODULE, module, *arguments]
