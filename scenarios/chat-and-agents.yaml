# What does one coding agent do to the people who chat on the same server?
#
# The first cell is the control, with no agent. The agent's prompts and all answers are sized from the server's
# measured speed and its context.
#
# Needs: any server with slots of 2,000 tokens or more.
name: chat-and-agents
description: What does one agent do to the people who chat?
server: {parallel: 4, ctx_size: 32768}
simulator: {prefill_tokens_per_s: 800, batch_size: 2048}
clients:
  chat:
    kind: fast
    users: 2
    think_time: {dist: uniform, min: 500ms, max: 1500ms}
    workload: {prompt_tokens: 80, output_tokens: {lasting: 2s}}
  agent:
    kind: fast
    start_after: 2s
    timeouts: {first_token: 120s}
    retries: {max: 2}
    workload:
      agent: {system_tokens: {lasting: 4s}}
      turns: 5
      prompt_tokens: 64
      output_tokens: {lasting: 1s}
duration: 40s
sweep:
  clients.agent: [false, true]
