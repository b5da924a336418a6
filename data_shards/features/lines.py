"""The lines of a text file too large to hold, found by their offsets and read one at a time."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

CHUNK = 1 << 20


def wide_encoding(head: bytes) -> str | None:
    """UTF-16, known by its mark or its zeros. Other encodings spell ASCII as ASCII."""
    if head.startswith(codecs.BOM_UTF16_LE) or head[1:16:2] == bytes(8):
        return "utf-16-le"
    if head.startswith(codecs.BOM_UTF16_BE) or head[0:16:2] == bytes(8):
        return "utf-16-be"
    return None


@dataclass(frozen=True, slots=True)
class LineFile:
    path: Path
    wide: str | None

    def spans(self) -> Iterator[tuple[int, int, int]]:
        """Each line's number, offset and size, unless it is empty. Lines end in LF, CRLF or CR."""
        unit = 2 if self.wide else 1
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
        order = "<u2" if self.wide.endswith("le") else ">u2"
        units = np.frombuffer(chunk, order, len(chunk) // 2)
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
    """The first `most` cells. The csv module has a global limit, and is ten times slower."""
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
    try:
        return cell.decode().strip()
    except UnicodeDecodeError:
        return cell.decode("cp1252", "replace").strip()
