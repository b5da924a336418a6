"""img2dataset's tars: KEY.jpg, KEY.txt and KEY.json. No member is extracted or unpickled."""

import hashlib
import os
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from paracap.data_shards.common.archives import GZIP_MARK, gunzipped, scratch
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.input_files import warn_of_unused
from paracap.data_shards.format.records import CaptionedImage, Location
from paracap.data_shards.readers.formats.caption_texts import LineSplitter, caption_extensions
from paracap.data_shards.readers.formats.tar_samples import Members, group_samples
from paracap.data_shards.readers.json_text import parse_document
from paracap.data_shards.readers.limits import SAMPLE_TEXT_BYTES
from paracap.data_shards.readers.options import ReadOptions
from paracap.data_shards.readers.reading import Reading, checked_name
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import split_of_file
from paracap.data_shards.readers.tables.nested import value_at
from paracap.data_shards.readers.text import SmallTexts


class TarReader:
    takes = ("tars",)

    def recognises(self, source: Source) -> bool:
        return True

    def read(self, source: Source) -> Reading:
        grouper = _Grouper(source.options)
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

    def __init__(self, options: ReadOptions) -> None:
        self.found, self._options = Reading(), options
        self._by_identifier: dict[str, CaptionedImage] = {}

    def add_tar(self, path: Path, name: str) -> None:
        split, (plain, start) = split_of_file(path), _uncompressed(path)
        with _opened_tar(path, plain, start) as (tar, members):
            samples, unused = group_samples(members, caption_extensions(self._options))
            why = "a sample has only one picture, one .json and one text (see --caption-extension)"
            warn_of_unused(path, unused, why)
            texts, read = _small_texts(tar, (one for _, one in samples)), []
            for key, sample in samples:
                place, picture = f"{path}, sample {key!a}", sample.get("picture")
                try:
                    metadata = _metadata(texts, sample)
                    text = _text(texts, sample["text"]).strip() if "text" in sample else ""
                    file = checked_name(f"{name}/{picture.name if picture else key}", "")
                except UserError as error:
                    self.found.leave_out("caption", place, str(error).removeprefix(": "), split)
                    continue
                image = self._image(_identifiers(tar, picture, metadata), file)
                if picture and image.location is None:
                    image.file = file
                    image.location = Location(plain, picture.offset_data, picture.size)
                self.found.assign(image, split)
                read.append((image, place, self._captions(text, metadata)))
        splitter = LineSplitter(
            (one for *_, one in read if isinstance(one, str)), self._options, path
        )
        for image, place, captions in read:
            if isinstance(captions, str):
                captions = [line for _, line in splitter.captions(captions)]
            for caption in captions or [None]:
                self.found.add_caption(image, caption, place)

    def _captions(self, text: str, metadata: dict[str, Any]) -> str | list[object]:
        """Return a sample's captions, or its text if that may have one on each line."""
        keys = self._options.caption_column
        stated = [value_at(metadata, key.replace("[]", "").split(".")) for key in keys]
        stated = stated or [metadata.get("caption", metadata.get("captions"))]
        listed = [one for some in stated for one in (some if isinstance(some, list) else [some])]
        if keys or not text:
            return listed
        # img2dataset stores one caption twice, and it may hold line breaks.
        is_one = len(listed) == 1 and str(listed[0]).split() == text.split()
        return [text] if is_one and not self._options.caption_lines else text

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
    texts = (one[role] for one in samples for role in ("text", "json") if role in one)
    small = (member for member in texts if member.size <= SAMPLE_TEXT_BYTES)
    return SmallTexts({_name(member): _opened(tar, member).read() for member in small})


def _name(member: tarfile.TarInfo) -> str:
    """Name a member apart from any other of its name."""
    return f"{member.name!a} at byte {member.offset:,}"


def _text(texts: SmallTexts, member: tarfile.TarInfo) -> str:
    if member.size > SAMPLE_TEXT_BYTES:
        raise UserError(f"{member.name!a} is larger than {SAMPLE_TEXT_BYTES:,} bytes")
    return texts.text(_name(member))


def _metadata(texts: SmallTexts, members: Members) -> dict[str, Any]:
    if "json" not in members:
        return {}
    metadata = parse_document(_text(texts, members["json"]), ascii(members["json"].name))
    return metadata if isinstance(metadata, dict) else {}


def _uncompressed(path: Path) -> tuple[Path, int]:
    """Return the file that has a tar's plain bytes, and where they start in it."""
    with path.open("rb") as stream:
        if stream.read(2) != GZIP_MARK:
            return path.absolute(), 0
        stream.seek(0)
        return scratch().path, scratch().append(gunzipped(stream, path, path.stat().st_size))


@contextmanager
def _opened_tar(
    path: Path, plain: Path, start: int
) -> Iterator[tuple[tarfile.TarFile, list[tarfile.TarInfo]]]:
    """Yield a tar and its files. A damaged one is refused, since its losses cannot be counted."""
    try:
        with plain.open("rb") as stream:
            stream.seek(start)
            with tarfile.open(fileobj=stream, mode="r:") as tar:
                files = [member for member in tar if member.isreg() and not member.issparse()]
                # tarfile takes a damaged or missing header for the end.
                end = os.pread(stream.fileno(), tarfile.BLOCKSIZE, tar.offset)
                if end != bytes(tarfile.BLOCKSIZE):
                    raise tarfile.ReadError(f"no header at byte {tar.offset - start:,}")
                yield tar, [one for one in files if os.path.basename(one.name)[:1] != "."]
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
