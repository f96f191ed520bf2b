# Eight lazy readers hold eight slots. Does a ninth request wait for their generation, or for their reading?
#
# If its time to first token is the same whether they read at 5 or at 1,000 tokens a second, it waits for generation.
# Needs: a server with 8 slots.
name: ninth-request
description: With eight lazy readers on eight slots, what does a ninth request wait for?
needs: {slots: 8}
server: {parallel: 8, ctx_size: 32768}
workload: {prompt_tokens: 128, output_tokens: 300}
clients:
  readers: {kind: lazy, users: 8, max_requests: 1}
  ninth: {kind: fast, users: 1, max_requests: 1, start_after: 500ms, workload: {output_tokens: 50}}
duration: 20s
drain: 2min
repeats: 3
sweep:
  clients.readers.tokens_per_s: [5, 1000]
