"""img2dataset's tars: KEY.jpg, KEY.txt and KEY.json. No member is extracted or unpickled."""

import hashlib
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data_shards.errors import UserError
from data_shards.readers.columns import is_picture_name
from data_shards.readers.json_text import parse_document
from data_shards.readers.limits import SAMPLE_TEXT_BYTES
from data_shards.readers.reading import Reading, checked_name
from data_shards.readers.source import Source
from data_shards.readers.text import decode_text
from data_shards.records import CaptionedImage, Location
from data_shards.splits import SPLIT_WORDS, split_in_name

Members = dict[str, tarfile.TarInfo]  # A sample's "picture", "txt" and "json".


class TarReader:
    name = "img2dataset"
    takes = ("tars",)

    def recognises(self, source: Source) -> bool:
        return True

    def read(self, source: Source) -> Reading:
        found = Reading()
        known: dict[str, CaptionedImage] = {}  # By each URL and hash.
        for path in source.tars:
            split = split_in_name(path.stem) or SPLIT_WORDS.get(path.parent.name.lower())
            for tar, key, members in _samples(path):
                place = f"{path}, sample {key!a}"
                try:
                    image, caption = _read_sample(tar, path, key, members, known, found)
                except UserError as error:
                    found.leave_out("caption", place, str(error).removeprefix(": "))
                    continue
                found.assign(image, split)
                found.add_caption(image, caption, place)
        if any(image.location for image in found.images):
            for image in found.images:
                if image.location is None:
                    found.leave_out("picture", image.file, "the sample has no picture")
            found.images = [image for image in found.images if image.location]
        return found


def _samples(path: Path) -> Iterator[tuple[tarfile.TarFile, str, Members]]:
    """A damaged tar is refused whole, since nothing tells how many samples it has lost."""
    samples: dict[str, Members] = {}
    try:
        with path.open("rb") as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            for member in tar:
                key, extension = os.path.splitext(member.name)
                role = "picture" if is_picture_name(extension) else extension[1:].lower()
                hidden = os.path.basename(key).startswith(".")
                plain = member.isreg() and not member.issparse()
                if plain and not hidden and role in ("picture", "txt", "json"):
                    samples.setdefault(key, {})[role] = member
            # tarfile takes a damaged or missing header for the end.
            if os.pread(stream.fileno(), tarfile.BLOCKSIZE, tar.offset) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"no header at byte {tar.offset:,}")
            yield from ((tar, key, members) for key, members in samples.items())
    except tarfile.TarError as error:
        raise UserError(
            f"{path} is cut off or damaged ({error}). Fetch it again, or leave it out."
        ) from None


def _read_sample(
    tar: tarfile.TarFile,
    path: Path,
    key: str,
    members: Members,
    known: dict[str, CaptionedImage],
    found: Reading,
) -> tuple[CaptionedImage, object]:
    """The sample's caption, and its picture: a new one, or an earlier one with its URL or hash."""
    facts: Any = {}
    if "json" in members:
        facts = parse_document(_text(tar, members["json"]), ascii(members["json"].name))
        facts = facts if isinstance(facts, dict) else {}
    caption = _text(tar, members["txt"]).strip() if "txt" in members else ""
    picture = members.get("picture")
    file = checked_name(f"{path.name}/{picture.name if picture else key}", "")
    stated = (facts.get(name) for name in ("url", "sha256", "sha512", "md5"))
    marks = [checked_name(mark, "") for mark in stated if isinstance(mark, str) and mark.strip()]
    if picture and marks in ([], [facts.get("url")]):
        marks.append(hashlib.sha256(_content(tar, picture)).hexdigest())
    image = next((known[mark] for mark in marks if mark in known), None)
    if image is None:
        image = CaptionedImage(marks[0] if marks else file, file)
        found.images.append(image)
    for mark in marks:
        known.setdefault(mark, image)
    if picture and image.location is None:
        image.file = file
        image.location = Location(path.absolute(), picture.offset_data, picture.size)
    return image, caption or facts.get("caption")


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = tar.extractfile(member)
    assert stream is not None
    return stream.read()


def _text(tar: tarfile.TarFile, member: tarfile.TarInfo) -> str:
    if member.size > SAMPLE_TEXT_BYTES:
        raise UserError(f"{member.name!a} is larger than {SAMPLE_TEXT_BYTES:,} bytes")
    return decode_text(_content(tar, member), ascii(member.name))
