"""A list of pictures, and files of captions that belong to it line by line, as in Multi30k."""

import re
from collections.abc import Iterator
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers.reading import Reading
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import split_in_name
from paracap.data_shards.readers.tables.columns import is_picture_name

_SUFFIX = re.compile(r"#\d+\Z")
_ID = re.compile(r"(?=.*\d)[\w./#-]+", re.ASCII)
_SEPARATOR = re.compile(r'[\t,;|"]|\.\w{3,4}\W*\s')


class ParallelSource(Source):
    """Its rows are read as those of JSON Lines are."""

    text, json, is_json = "", None, True

    def __init__(self, names: Source, captions: Source) -> None:
        super().__init__(names.path)
        self._names, self._captions = names, captions

    def stored_entries(self, found: Reading) -> Iterator[tuple[str, Any]]:
        names, captions = (one.text.rstrip().split("\n") for one in (self._names, self._captions))
        if len(names) != len(captions):
            raise UserError(
                f"{self.path} lists {len(names):,} pictures, but {self._captions.path} has "
                f"{len(captions):,} lines, so they cannot be matched line by line. Mend the one "
                "that has lost or gained a line."
            )
        for number, (name, caption) in enumerate(zip(names, captions, strict=True), 1):
            if name.strip() or caption.strip():
                row = {"image": _SUFFIX.sub("", name.strip()), "caption": caption}
                yield f"{self._captions.path}, line {number}", row


def is_name_list(source: Source) -> bool:
    """Tell from its start whether a file has only a picture's name or id on each line."""
    # Names and ids show in any encoding, so the whole file need not be decoded yet.
    start = source.head.replace(b"\0", b"").decode("ascii", "ignore").splitlines()
    lines = [line.strip() for line in start[:-1] or start if line.strip()]
    return bool(lines and not source.binary_kind) and all(
        (is_picture_name(line) and not _SEPARATOR.search(line)) or _ID.fullmatch(line)
        for line in lines
    )


def join_parallel(names: list[Source], texts: list[Source], in_order: list[Source]) -> list[Source]:
    """Give each file of sentences its list: the one of its split, or else the one before it."""
    joined: list[Source] = []
    lone = list(names)
    for text in texts:
        split = split_in_name(text.path.name)
        same = [one for one in names if split and split_in_name(one.path.name) == split]
        before = [one for one in in_order[: in_order.index(text)] if one in (same or names)]
        partner = before[-1] if before else (same or names)[0]
        joined.append(source := ParallelSource(partner, text))
        source.split = split_in_name(partner.path.name) or split if len(names) > 1 else None
        lone = [one for one in lone if one is not partner]
    if lone:
        raise UserError(
            f"{lone[0].path} only lists pictures. Name the file with their captions after it, or "
            "add the line 'image' at its top if they have none."
        )
    return joined
