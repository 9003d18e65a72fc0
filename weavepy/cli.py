"""The `weavepy` command. Each subcommand is imported only when it is chosen."""

import argparse
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

from weavepy import __version__

# Each module has `add_arguments(parser)` and `run(args) -> int`.
_COMMANDS = {
    "info": ("weavepy.info", "show the CPU, the thread count, the cache and other thread pools"),
    "bench": ("weavepy.bench.command", "time weavepy and its peers side by side"),
    "run": ("weavepy.openmp.command", "run a program on weavepy's OpenMP runtime"),
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="weavepy", description="Parallel loops, fused NumPy and a drop-in OpenMP runtime."
    )
    parser.add_argument("--version", action="version", version=f"weavepy {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    chosen = next((word for word in words if not word.startswith("-")), None)
    for name, (module_name, summary) in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name == chosen:
            module = importlib.import_module(module_name)
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run)
    args = parser.parse_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and paths may hold characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = args.run_command(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status
