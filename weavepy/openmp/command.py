"""`weavepy run`: starts a program with our runtime in the place of its own."""

import argparse
import contextlib
import os
import re
import signal
import sys
from pathlib import Path

from weavepy.openmp.preloading import libraries_to_preload, why_not_served
from weavepy.openmp.stubs import ABSENT, RUNTIME

_MOST_THREADS = 1024
# The statuses of a shell.
_USAGE, _NOT_RUNNABLE, _NOT_FOUND = 2, 126, 127


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    parser.add_argument(
        "--threads",
        type=_thread_count,
        metavar="N",
        help="the default team size (default: OMP_NUM_THREADS, else the usable cores)",
    )
    parser.add_argument(
        "--mode",
        choices=["auto", "strict", "claiming"],
        help="strict keeps each member of a team on its own thread, and claiming lets any thread "
        "run it (default: auto, which claims where that is known to be safe)",
    )
    parser.add_argument(
        "--stats", action="store_true", help="at exit, print the regions that each library ran"
    )
    parser.add_argument(
        "--profile", type=_trace_path, metavar="FILE", help="write a trace that Perfetto opens"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")


def run(args: argparse.Namespace) -> int:
    """Becomes the program, so that its exit status and its signals need no passing on."""
    command: list[str] = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        return _refuse("no command was given: try `weavepy run -- python train.py`", _USAGE)
    if not RUNTIME.exists():
        return _refuse(ABSENT, _NOT_RUNNABLE)
    try:
        environment = _environment(args, command[0])
    except OSError as error:
        return _refuse(str(error), _NOT_RUNNABLE)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        status = _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
        return _refuse(f"cannot run {command[0]!r}: {error.strerror}", status)


def _environment(args: argparse.Namespace, program: str) -> dict[str, str]:
    environment = dict(os.environ)
    _undo_locale_coercion(environment)
    _correct_thread_counts(environment)
    if reason := why_not_served(program):
        _say(f"{program} {reason}, so it runs on its own OpenMP runtime")
    else:
        # Whatever is preloaded already stays first, as sanitizers insist.
        preloaded = [environment.get("LD_PRELOAD", ""), *map(str, libraries_to_preload(program))]
        environment["LD_PRELOAD"] = ":".join(filter(None, preloaded))
    if args.threads:
        environment["OMP_NUM_THREADS"] = environment["WEAVEPY_NUM_THREADS"] = str(args.threads)
    if args.mode:
        environment["WEAVEPY_OPENMP_MODE"] = args.mode
    if args.stats:
        environment["WEAVEPY_OPENMP_STATS"] = str(os.getpid())
    if args.profile:
        environment["WEAVEPY_PROFILE"] = str(args.profile)
    return environment


def _undo_locale_coercion(environment: dict[str, str]) -> None:
    """In the C locale, Python sets LC_CTYPE for itself, and the program would inherit that."""
    if environment.get("LC_CTYPE") not in ("C.UTF-8", "C.utf8", "UTF-8"):
        return
    with contextlib.suppress(OSError):
        original = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        del environment["LC_CTYPE"]
        for entry in original:
            if entry.startswith("LC_CTYPE="):
                environment["LC_CTYPE"] = entry.removeprefix("LC_CTYPE=")


def _correct_thread_counts(environment: dict[str, str]) -> None:
    """Importing weavepy has warned of a bad count, so the program need not do so again."""
    for name in ("WEAVEPY_NUM_THREADS", "OMP_NUM_THREADS"):
        value = environment.get(name, "")
        if found := re.fullmatch(r"\s*\+?0*([1-9]\d*)\s*(,.*)?", value, re.ASCII | re.DOTALL):
            if int(found[1][:9]) > _MOST_THREADS:
                environment[name] = f"{_MOST_THREADS}{found[2] or ''}"
            return
        if value.strip():
            del environment[name]


def _say(message: str) -> None:
    print(f"weavepy run: {message}", file=sys.stderr, flush=True)


def _refuse(message: str, status: int) -> int:
    _say(message)
    return status


def _thread_count(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= _MOST_THREADS):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to {_MOST_THREADS}")
    return int(text)


def _trace_path(text: str) -> Path:
    """Checked now, rather than when a long run is over."""
    path = Path(text).absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be written")
    return path
