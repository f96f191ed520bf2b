# Is the new llama-server faster or slower than the old one, and does it leak? Exits 1 if it is shown to be worse.
#
#   slothound run upgrade-check --model FILE.gguf --llama-server OLD --llama-server NEW
#
# With one --llama-server, the new one is the llama-server on PATH. To compare with mlx-lm or Ollama, sweep
# server.command or server.url instead: docs/servers.md has the commands. Speed is chat's. The others hang up.
name: upgrade-check
description: Is the second server faster or slower than the first, and does it leak?
server: {parallel: 8, ctx_size: 32768}
workload: {prompt_tokens: 48, output_tokens: {lasting: 6s}}
clients:
  chat: {kind: fast, users: 2, workload: {output_tokens: 50}}
  quitter: {kind: abandoning, after_tokens: 5, think_time: 4s}
  backend: {kind: buffered, timeouts: {total: 1s}, think_time: 8s}
warmup: 1s
duration: 15s
repeats: 5
sweep:
  server.binary: [null, llama-server]
