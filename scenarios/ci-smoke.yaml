# Does this build still answer, and give its slots back when a streaming client leaves? Exits 1 if not.
#
# Needs: a server with /slots on. `--model tiny` will do, with no download.
name: ci-smoke
description: Does the server answer, and free its slots when streaming clients leave?
server: {parallel: 4, ctx_size: 32768}
workload: {prompt_tokens: 128, output_tokens: 200}
clients:
  chat: {kind: fast, users: 2}
  quitter: {kind: abandoning, after_tokens: 20, think_time: 1s, workload: {output_tokens: 3000}}
duration: 20s
gates:
  - verdict == clean
  - leaked_share < 2%
  - error_share < 1%
  - clients.chat.ttft.p50 < 2s
