# As the load grows and first tokens come later, how many people leave, and what do they leave behind?
#
# Needs: any server. The patience below is an assumption: put your own users' here.
name: abandonment
description: How many people leave as the first token comes later, and what does that waste?
server: {parallel: 4, ctx_size: 16384}
workload: {prompt_tokens: 400, output_tokens: 200}
clients:
  people:
    kind: fast
    think_time: {dist: exponential, mean: 2s}
    patience:
      first_token: {dist: lognormal, median: 4s, p95: 12s}
      gap: {dist: lognormal, median: 5s, p95: 15s}
warmup: 5s
duration: 60s
sweep:
  users: [4, 12, 32]
