# Is a slow stream the model, or my own parser and rendering?
#
# Every client asks for the same answer, so whatever differs between them is their own doing. In report.html, under
# "Sample streams", held bytes draw a sawtooth for `incremental` and `sseclient`, and a ramp for `join`.
# Needs: four slots, and answers that take a second or more. On a very fast model, raise workload.output_tokens.
name: parser-anatomy
description: Is a slow stream the model, or my own parser and rendering?
server: {parallel: 4, ctx_size: 8192}
workload: {prompt_tokens: 64, output_tokens: 200}
clients:
  incremental: {kind: fast}
  sseclient: {kind: fast, parser: sseclient}
  join: {kind: fast, parser: join}
  redraw: {kind: fast, render: {per_chunk: 10ms, per_1k_chars: 100ms}}
duration: 30s
