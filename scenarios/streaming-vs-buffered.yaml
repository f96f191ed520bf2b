# Does streaming cost me throughput, and what does it buy in time to first token?
#
# It repeats Contra Collective's published experiment: 2,000 tokens in, 500 out, one user and eight.
# Needs: a server with 8 slots of 2,501 tokens or more (--ctx-size 32768 --parallel 8).
name: streaming-vs-buffered
description: Does streaming cost throughput, and what does it buy in time to first token?
needs: {slots: 8}
server: {parallel: 8, ctx_size: 32768}
workload: {prompt_tokens: 2000, output_tokens: 500}
clients:
  caller: {kind: buffered}
warmup: 5s
duration: 60s
drain: 5min
repeats: 3
sweep:
  users: [1, 8]
  clients.caller.stream: [false, true]
