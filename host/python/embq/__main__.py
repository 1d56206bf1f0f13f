"""The `embq` and `embq-perf` commands, which are programs that lie beside the library."""

import os
import signal
import sys

from embq._library import library_path


def _become(name: str) -> None:
    program = library_path().parent.parent / "bin" / name
    # Python ignores these, and a program that it starts would too.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, [name, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{name}: cannot run '{program}': {error.strerror}")


def main() -> None:
    os.environ["EMBQ_PYTHON"] = sys.executable  # for the sources that only Python reads
    _become("embq")


def perf() -> None:
    _become("embq-perf")


if __name__ == "__main__":
    main()
