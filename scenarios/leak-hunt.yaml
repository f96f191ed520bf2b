# Which clients leak slots on my server, how much capacity does that cost, and does streaming stop it?
#
# Needs: any server. With /slots on, every figure is known; without, a probe after the cell tells the clients apart.
# A leak shows only if an answer outlasts its hang-up, so the answers' lengths come from the server's measured speed.
name: leak-hunt
description: Which clients leak slots, what does that cost, and does streaming stop it?
server: {parallel: 8, ctx_size: 32768}
simulator: {tokens_per_s: 300}
workload: {prompt_tokens: 64, output_tokens: {lasting: 6s}}
clients:
  chat: {kind: fast, workload: {output_tokens: 100}}
  phone: {kind: lazy, tokens_per_s: 2, workload: {output_tokens: {lasting: 2s}}}
  tab: {kind: stalled, after_tokens: 5, pause: 30s, workload: {output_tokens: {lasting: 2s}}}
  quitter: {kind: abandoning, after: 1s, think_time: 1s}
  backend: {kind: buffered, timeouts: {total: 1s}, think_time: 500ms}
duration: 30s
sweep:
  clients.backend.stream: [false, true]
