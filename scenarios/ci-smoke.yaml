# Does this build still answer, and give its slots back when a client leaves? Exits 1 if not.
#
# Needs: three slots or more. Without /slots, a probe after the cell gives the verdict.
# `--model tiny` will do, with no download. No gate is on speed, and the answers that get hung up on are sized from it,
# so this holds for a server of any speed.
name: ci-smoke
description: Does the server answer, and free its slots when streaming and buffered clients leave?
server: {parallel: 4, ctx_size: 32768}
workload: {prompt_tokens: 64, output_tokens: {lasting: 10s}}
clients:
  chat: {kind: fast, workload: {output_tokens: 40}}
  quitter: {kind: abandoning, after: 1500ms, think_time: 1s, start_after: 1s}
  backend: {kind: buffered, timeouts: {total: 1500ms}, think_time: 1500ms, start_after: 2s}
duration: 20s
gates:
  - verdict == clean
  - clients.chat.error_share < 1%
  - clients.quitter.error_share < 1%
