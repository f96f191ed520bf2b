"""Stands between a child and its log, and takes out the secrets that its arguments name.

It is a process of its own so that a server never waits for the controller. It ends when the child's output does.
"""

import os
import signal
import sys
from contextlib import suppress

from slothound.secrets import redacted, secret

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for name in sys.argv[1:]:
        secret(name)
    for line in sys.stdin.buffer:
        with suppress(OSError):  # a full disk must not stop the server
            os.write(sys.stdout.fileno(), redacted(line.decode("latin-1")).encode("latin-1"))
