"""A server for `server.command` to launch: `stand_in.py HOST PORT [FLAG...]`. It has no /health, and ignores SIGTERM.

It names its one model after $STAND_IN_MODEL, and writes its arguments and processes to $STAND_IN_NOTES.
"""

import json
import os
import signal
import subprocess
import sys
from http.server import ThreadingHTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from servers.fake_server import Handler, listing

signal.signal(signal.SIGTERM, signal.SIG_IGN)
host, port, *flags = sys.argv[1:]
in_own_session = subprocess.Popen(["sleep", "300"], start_new_session=True, env={"PATH": os.defpath})
orphan = subprocess.check_output(["sh", "-c", "sleep 300 >/dev/null 2>&1 & echo $!"], start_new_session=True)
notes = {"flags": flags, "pids": [os.getpid(), in_own_session.pid, int(orphan)], "key": os.environ.get("ITS_API_KEY")}
with Path(os.environ["STAND_IN_NOTES"]).open("a") as file:
    print(json.dumps(notes), file=file)
with ThreadingHTTPServer((host, int(port)), Handler) as server:
    names = os.environ.get("STAND_IN_MODEL", "only").split()
    server.pages, server.gets, server.preflights, server.load = {"/v1/models": listing(*names)}, [], [], []
    server.refuse = lambda body: None if body.get("model") == names[-1] else (404, {"error": "wrong model"})
    server.serve_forever()
