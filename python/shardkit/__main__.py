"""Runs the shardkit command, which the package carries as a program."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    # Python ignores these, which the command and its children would inherit.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(
        Path(__file__).parent / "bin/shardkit", ["shardkit", *sys.argv[1:]]
    )


if __name__ == "__main__":
    main()
