# How many agent sessions fit in the prompt cache before they evict each other, and what does it cost when the
# prompt's first line changes at every turn?
#
# Each user runs one session. llama-server also keeps prompts in host memory (--cache-ram), so it may hold more sessions
# than it has slots. To see the slots alone, add --set server.flags.cache-ram=0.
#
# Needs: any server with slots of 2,000 tokens or more. The number of sessions needs its count of cached tokens.
name: prompt-cache
description: How many sessions fit before they evict each other, and what does a changing prefix cost?
server: {parallel: 4, ctx_size: 32768}
workload:
  agent: {system_tokens: {lasting: 2s}, tool_time: 300ms, side_requests: 0}
  turns: 3
  prompt_tokens: 32
  output_tokens: 8
clients:
  agent: {kind: fast, max_requests: 3}
sweep:
  workload.agent.changing_prefix: [false, true]
  users: [1, 2, 4, 8]
