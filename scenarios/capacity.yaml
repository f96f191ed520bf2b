# How many chat users does this machine hold within my latency targets?
#
# Needs: any server. Put your own lengths, think time and targets here. Each step of the search runs until its gates are
# settled, and a p95 gate needs at least 72 requests to pass. `--budget 10min` bounds the time.
name: capacity
description: How many users does this machine hold within the latency targets?
server: {parallel: 8, ctx_size: 32768}
workload:
  prompt_tokens: {dist: lognormal, median: 300, p95: 1200, min: 80, max: 2500}
  output_tokens: {dist: lognormal, median: 150, p95: 400, max: 1000}
clients:
  chat: {kind: fast, think_time: {dist: exponential, mean: 3s}}
targets: {ttft: 2s, tpot: 100ms}
warmup: 5s
search: {key: users, min: 1, max: 64}
gates:
  - ttft.p95 < 2s
  - tpot.p50 < 100ms
  - error_share < 1%
