# After a burst, how long do timeouts and retries keep the server overloaded, and does streaming shorten that?
#
# Needs: a server with /slots and /metrics on. The calm rate must be one that it can serve, and the burst one that it cannot.
name: retry-storm
description: How long do retries keep the server overloaded after a burst?
server: {parallel: 4, ctx_size: 16384}
workload: {prompt_tokens: 128, output_tokens: 150}
clients:
  chat: {kind: fast, workload: {output_tokens: 600}}
  backend:
    kind: buffered
    timeouts: {total: 8s}
    retries: {max: 3, backoff: 1s}
    arrivals:
      stages:
        - {rate: 0.3, duration: 10s}
        - {rate: 6, duration: 8s}
        - {rate: 0.3, duration: 100s}
duration: 118s
sweep:
  clients.backend.stream: [false, true]
