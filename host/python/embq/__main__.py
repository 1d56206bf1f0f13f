"""The `embq` command, which is a program that lies beside the library."""

import os
import signal
import sys

from embq._library import library_path


def main() -> None:
    program = library_path().parent.parent / "bin" / "embq"
    # Python ignores these, and a program that it starts would too.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execv(program, ["embq", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"embq: cannot run '{program}': {error.strerror}")


if __name__ == "__main__":
    main()
