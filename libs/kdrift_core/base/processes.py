"""Builds the command that runs one of our modules in a separate process."""

import sys

# `python -m` puts the working directory on the import path, where a user's `queue.py` would hide the standard module.
# The option `-P` prevents that, but needs Python 3.11.
_RUN_MODULE = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


def module_command(module: str, *arguments: str) -> list[str]:
    """The command that runs a module as a script, without the working directory on its import path."""
    return [sys.executable, "-c", _RUN_MODULE, module, *arguments]
