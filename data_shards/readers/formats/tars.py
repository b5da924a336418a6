"""img2dataset's tars: KEY.jpg, KEY.txt and KEY.json. No member is extracted or unpickled."""

import hashlib
import os
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import CaptionedImage, Location
from paracap.data_shards.readers.json_text import parse_document
from paracap.data_shards.readers.limits import SAMPLE_TEXT_BYTES
from paracap.data_shards.readers.reading import Reading, checked_name
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import split_of_file
from paracap.data_shards.readers.tables.columns import is_picture_name
from paracap.data_shards.readers.text import SmallTexts

Members = dict[str, tarfile.TarInfo]  # A sample's "picture", "txt" and "json".


class TarReader:
    takes = ("tars",)

    def recognises(self, source: Source) -> bool:
        return True

    def read(self, source: Source) -> Reading:
        grouper = _Grouper()
        paths = [Path(os.path.abspath(path)) for path in source.tars]
        root = os.path.commonpath([path.parent for path in paths])
        for path, whole in zip(source.tars, paths, strict=True):
            grouper.add_tar(path, whole.relative_to(root).as_posix())
        found = grouper.found
        if any(image.location for image in found.images):
            for image in found.images:
                if image.location is None:
                    found.left_out.append(image.left_out("the sample has no picture"))
            found.images = [image for image in found.images if image.location]
        return found


class _Grouper:
    """Gathers the samples of one picture, which share a URL or a hash."""

    def __init__(self) -> None:
        self.found = Reading()
        self._by_identifier: dict[str, CaptionedImage] = {}

    def add_tar(self, path: Path, name: str) -> None:
        split = split_of_file(path)
        for tar, texts, key, members in _samples(path):
            place, picture = f"{path}, sample {key!a}", members.get("picture")
            try:
                metadata = _metadata(texts, members)
                caption = _text(texts, members["txt"]).strip() if "txt" in members else ""
                file = checked_name(f"{name}/{picture.name if picture else key}", "")
            except UserError as error:
                self.found.leave_out("caption", place, str(error).removeprefix(": "), split)
                continue
            image = self._image(_identifiers(tar, picture, metadata), file)
            if picture and image.location is None:
                image.file = file
                image.location = Location(path.absolute(), picture.offset_data, picture.size)
            self.found.assign(image, split)
            self.found.add_caption(image, caption or metadata.get("caption"), place)

    def _image(self, identifiers: list[str], file: str) -> CaptionedImage:
        image = next(
            (
                self._by_identifier[identifier]
                for identifier in identifiers
                if identifier in self._by_identifier
            ),
            None,
        )
        if image is None:
            image = CaptionedImage(identifiers[0] if identifiers else file, file)
            self.found.images.append(image)
        for identifier in identifiers:
            self._by_identifier.setdefault(identifier, image)
        return image


def _small_texts(tar: tarfile.TarFile, samples: Iterable[Members]) -> SmallTexts:
    texts = (one[role] for one in samples for role in ("txt", "json") if role in one)
    small = (member for member in texts if member.size <= SAMPLE_TEXT_BYTES)
    return SmallTexts({ascii(member.name): _opened(tar, member).read() for member in small})


def _text(texts: SmallTexts, member: tarfile.TarInfo) -> str:
    if member.size > SAMPLE_TEXT_BYTES:
        raise UserError(f"{member.name!a} is larger than {SAMPLE_TEXT_BYTES:,} bytes")
    return texts.text(ascii(member.name))


def _metadata(texts: SmallTexts, members: Members) -> dict[str, Any]:
    if "json" not in members:
        return {}
    metadata = parse_document(_text(texts, members["json"]), ascii(members["json"].name))
    return metadata if isinstance(metadata, dict) else {}


def _samples(path: Path) -> Iterator[tuple[tarfile.TarFile, SmallTexts, str, Members]]:
    """Yield a tar's samples. A damaged tar is refused whole, since its losses cannot be counted."""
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
            texts = _small_texts(tar, samples.values())
            yield from ((tar, texts, key, members) for key, members in samples.items())
    except tarfile.TarError as error:
        raise UserError(
            f"{path} is cut off or damaged ({error}). Fetch it again, or leave it out."
        ) from None


def _identifiers(
    tar: tarfile.TarFile, picture: tarfile.TarInfo | None, metadata: dict[str, Any]
) -> list[str]:
    """Return a picture's URL and hashes. Its bytes are hashed only if the sample states none."""
    identifiers = {}
    for name in ("url", "sha256", "sha512", "md5"):
        with suppress(UserError):  # Such as null, or a data: URL that holds the whole picture.
            identifiers[name] = checked_name(metadata.get(name), "")
    if picture and identifiers.keys() <= {"url"}:
        digest, stream = hashlib.sha256(), _opened(tar, picture)
        while piece := stream.read(1 << 20):
            digest.update(piece)
        identifiers["content"] = digest.hexdigest()
    return list(identifiers.values())


def _opened(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    stream = tar.extractfile(member)
    assert stream is not None
    return stream
