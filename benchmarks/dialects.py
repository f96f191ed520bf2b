"""The CPU that each streaming API costs for one token frame, against the chat API.

It times what differs between them: from the bytes of one read to a dated token. The read itself costs the same in all.
Short rounds take turns, so that a noisy machine slows every API alike. It exits with 1 if one is over the limit.

python benchmarks/dialects.py
"""

import statistics
import sys
import time

from slothound.protocol.dialects import DIALECTS
from slothound.protocol.response import ResponseState, TimeLimits

FRAMES, ROUNDS, LIMIT = 2000, 101, 1.3
ID = "UVXoqBcBxOY2Hmy0EvowEU8ozARbSoxq"
# As llama-server 9222 and Ollama 0.24 write them.
TOKEN_FRAMES = {
    "chat": 'data: {"choices":[{"finish_reason":null,"index":0,"delta":{"content":" upon"}}],"created":1799070571,'
    f'"id":"chatcmpl-{ID}","model":"model.gguf","system_fingerprint":"b1-3c585b3","object":"chat.completion.chunk"}}\n\n',
    "messages": "event: content_block_delta\n"
    'data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" upon"}}\n\n',
    "responses": "event: response.output_text.delta\n"
    f'data: {{"type":"response.output_text.delta","item_id":"msg_{ID}","delta":" upon"}}\n\n',
    "ollama": '{"model":"smollm2","created_at":"2027-01-04T13:49:29.841287807Z",'
    '"message":{"role":"assistant","content":" upon"},"done":false}\n',
}


def frame_s(name: str) -> float:
    dialect, frame = DIALECTS[name], TOKEN_FRAMES[name].encode()
    response = ResponseState(dialect.framer(), dialect.decoder(), FRAMES, TimeLimits(), 0)
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {dialect.framer.content_type}\r\nTransfer-Encoding: chunked\r\n\r\n"
    response.receive(head.encode(), 0)
    read = memoryview(b"%x\r\n%b\r\n" % (len(frame), frame))
    began_s = time.thread_time()
    for at in range(FRAMES):
        response.receive(read, at)
    took_s = time.thread_time() - began_s
    assert len(response.token_times) == FRAMES
    return took_s / FRAMES


def main() -> int:
    rounds = [{name: frame_s(name) for name in TOKEN_FRAMES} for _ in range(ROUNDS)]
    ratios = {name: statistics.median(each[name] / each["chat"] for each in rounds) for name in TOKEN_FRAMES}
    print("| API | CPU per frame | Against `chat` |\n|---|---|---|")
    for name, ratio in ratios.items():
        print(f"| `{name}` | {statistics.median(each[name] for each in rounds) * 1e6:.2f} µs | {ratio:.2f} |")
    return max(ratios.values()) > LIMIT


if __name__ == "__main__":
    sys.exit(main())
