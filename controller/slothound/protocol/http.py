"""An HTTP/1.1 response, parsed as it arrives, and its body unpacked."""

import zlib

import httptools

from slothound.protocol.errors import ProtocolError

MAX_HEAD_BYTES = 256 * 1024


class HttpResponse:
    """`feed` adds to `pieces`, which the caller empties. The `on_` methods are the parser's."""

    def __init__(self) -> None:
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.pieces: list[bytes] = []
        self.complete = False
        self.keep_alive = False
        self.on_body = self.pieces.append  # no Python frame for each chunk
        self.head_bytes = 0
        self._parser = httptools.HttpResponseParser(self)

    def feed(self, data: bytes | memoryview) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keep_alive = False
            if not self.complete:
                raise ProtocolError(f"the answer is not valid HTTP ({error})") from None
        if self.status is None:
            self.head_bytes += len(data)
            if self.head_bytes > MAX_HEAD_BYTES:
                raise ProtocolError(f"the headers are larger than {MAX_HEAD_BYTES:,} bytes")

    def release(self) -> None:
        """Breaks the cycle with the parser, so that no garbage collection is needed to free either."""
        del self._parser

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:  # an interim response is followed by the real one
            self.status = status
            self.keep_alive = self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self.complete = self.status is not None


class Inflater:
    """gzip, with a limit on what it may unpack to."""

    def __init__(self, max_bytes: int) -> None:
        self._zlib = zlib.decompressobj(16 + zlib.MAX_WBITS)
        self._left = self._max_bytes = max_bytes

    def feed(self, data: bytes) -> bytes:
        try:
            plain = self._zlib.decompress(data, self._left + 1)
        except zlib.error as error:
            raise ProtocolError(f"the body is not valid gzip ({error})") from None
        self._left -= len(plain)
        if self._left < 0:
            raise ProtocolError(f"the body unpacks to more than {self._max_bytes:,} bytes")
        return plain
