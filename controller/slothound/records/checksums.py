"""checksums.jsonl: the length and CRC-32 of each file, whenever attempts.jsonl got a line. A later line counts."""

import zlib
from pathlib import Path
from typing import IO

import msgspec

CHECKSUMS = "checksums.jsonl"
_CHUNK_BYTES = 1024 * 1024


class Checksum(msgspec.Struct, frozen=True):
    """Of a file's first `size_bytes`."""

    size_bytes: int = 0
    crc32: int = 0

    def extended(self, data: bytes) -> "Checksum":
        return Checksum(self.size_bytes + len(data), zlib.crc32(data, self.crc32))

    @classmethod
    def of(cls, file: IO[bytes], limit_bytes: int) -> "Checksum":
        found = cls()
        file.seek(0)
        while chunk := file.read(min(_CHUNK_BYTES, limit_bytes - found.size_bytes)):
            found = found.extended(chunk)
        return found


class Checksums(msgspec.Struct, frozen=True):
    attempt_lines: int = 0
    files: dict[str, Checksum] = {}

    @classmethod
    def read(cls, folder: Path) -> "Checksums":
        """Empty for a folder that has none to read."""
        try:
            lines = msgspec.json.Decoder(cls).decode_lines((folder / CHECKSUMS).read_bytes().rpartition(b"\n")[0])
            return cls(lines[-1].attempt_lines, {name: each for line in lines for name, each in line.files.items()})
        except (OSError, ValueError, IndexError):
            return cls()
