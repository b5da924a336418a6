"""Find the lines of a text file that is too large for memory, and read them by their offsets."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paracap.data_shards.readers.text import WIDE, detect_encoding

CHUNK = 1 << 20


@dataclass(frozen=True, slots=True)
class LineFile:
    path: Path
    wide: str | None  # The codec of UTF-16 or UTF-32. Other encodings spell ASCII as ASCII.

    @classmethod
    def at(cls, path: Path) -> "LineFile":
        with path.open("rb") as stream:
            encoding = detect_encoding(head := stream.read(4096))
        if encoding in ("utf-16", "utf-32"):  # Only the first line has the byte-order mark.
            encoding += "-le" if head.startswith(codecs.BOM_UTF16_LE) else "-be"
        return cls(path, encoding if encoding in WIDE else None)

    @property
    def _unit(self) -> int:
        """The number of bytes in an ASCII character."""
        return len("\n".encode(self.wide or "ascii"))

    def spans(self) -> Iterator[tuple[int, int, int]]:
        """Yield each non-empty line's number, offset and size. Lines end in LF, CRLF or CR."""
        unit = self._unit
        number, start, base, after_cr = 1, 0, 0, False
        with self.path.open("rb") as stream:
            while chunk := stream.read(CHUNK):
                narrow = self._narrow(chunk)
                for position in sorted((*_find_all(narrow, b"\n"), *_find_all(narrow, b"\r"))):
                    end, is_cr = base + position * unit, narrow[position] == ord("\r")
                    if end > start:
                        yield number, start, end - start
                    number += not (after_cr and end == start and not is_cr)
                    start, after_cr = end + unit, is_cr
                base += len(chunk)
        if base > start:
            yield number, start, base - start

    def _narrow(self, chunk: bytes) -> bytes:
        if not self.wide:
            return chunk
        order = "<" if self.wide.endswith("le") else ">"
        units = np.frombuffer(chunk, f"{order}u{self._unit}", len(chunk) // self._unit)
        return np.minimum(units, 255).astype(np.uint8).tobytes()

    def read(self, offset: int, size: int) -> bytes:
        with self.path.open("rb") as stream:
            stream.seek(offset)
            line = stream.read(size)
        if self.wide:
            line = line.decode(self.wide, "replace").encode()
        return line.removeprefix(codecs.BOM_UTF8)


def _find_all(content: bytes, mark: bytes) -> Iterator[int]:
    position = -1
    while (position := content.find(mark, position + 1)) >= 0:
        yield position


def split_cells(line: bytes, separator: bytes, most: int) -> list[bytes]:
    """Return the first `most` cells. The csv module has a global limit, and is ten times slower."""
    cells: list[bytes] = []
    start = 0
    while start <= len(line) and len(cells) < most:
        while line[start : start + 1] == b" ":
            start += 1
        closing = start
        if line[start : start + 1] == b'"':
            closing = line.find(b'"', start + 1)
            while closing >= 0 and line[closing + 1 : closing + 2] == b'"':
                closing = line.find(b'"', closing + 2)
        end = line.find(separator, max(closing, start))
        end = len(line) if end < 0 else end
        quoted = closing > start
        cell = line[start + 1 : closing].replace(b'""', b'"') if quoted else line[start:end]
        cells.append(cell.strip())
        start = end + 1
    return cells


def cell_text(cell: bytes) -> str:
    """Decode one cell. An id is too short to tell code pages apart, so only one is allowed."""
    encoding = None if cell.isascii() else detect_encoding(cell, ["cp1252"])
    return cell.decode(encoding or "ascii", "replace").strip()
