"""Stands between a child and its log, and takes out the secrets that its environment lists.

It is a process of its own so that a server never waits for the controller. It ends when the child's output does.
"""

import json
import os
import signal
import sys
from contextlib import suppress

from slothound.security.secrets import conceal, redacted

CONCEALED = "SLOTHOUND_CONCEALED"

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for value in json.loads(os.environ[CONCEALED]):
        conceal(value)
    for line in sys.stdin.buffer:
        with suppress(OSError):  # a full disk must not stop the server
            text = redacted(line.decode("utf-8", "surrogateescape"))
            os.write(sys.stdout.fileno(), text.encode("utf-8", "surrogateescape"))
