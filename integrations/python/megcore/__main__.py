"""`python -m megcore replay FILE [SPEC]`."""

import signal
import sys

from ._replay.command import run

if __name__ == "__main__":
    # Python's handlers would not run before the C code returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.exit(run(sys.argv[1:]))
