# Which client timeout should I set? Each one kills some good requests, and frees slot time only if the server notices.
#
# Needs: a server with /slots on. Choose timeouts around the time that your answers really take.
name: timeout-sweep
description: What does each client timeout kill, and how much slot time does it free?
server: {parallel: 4, ctx_size: 16384}
workload:
  prompt_tokens: 256
  output_tokens: {dist: lognormal, median: 200, p95: 900, max: 2000}
clients:
  chat: {kind: fast, users: 1}
  backend: {kind: buffered, users: 3, think_time: 500ms}
duration: 45s
repeats: 2
sweep:
  clients.backend.stream: [false, true]
  clients.backend.timeouts.total: [2s, 10s, 60s]
