# In a RAG service, what does streaming buy a person who waits for retrieval first, and what does overlapping
# retrieval with generation buy a batch job?
#
# Needs: any server with slots of 2,000 tokens or more.
name: rag-stream-vs-batch
description: With retrieval before generation, what do streaming and overlap each buy?
server: {parallel: 8, ctx_size: 32768}
workload: {prompt_tokens: 1500, output_tokens: 200}
clients:
  streamed: {kind: fast, retrieval: &retrieval {dist: lognormal, median: 600ms, p95: 1500ms}, max_requests: 8}
  buffered: {kind: buffered, retrieval: *retrieval, max_requests: 8}
  job: {kind: buffered, retrieval: *retrieval, batch: {items: 40, fan_out: 4}}
repeats: 3
sweep:
  clients.job.batch.overlap: [false, true]
