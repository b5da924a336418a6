"""From captions and a folder of pictures to a folder of shards."""

import json
import logging
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from data_shards.errors import UserError
from data_shards.extractors.base import EXTRACTION_BATCH, Extractor, describe, differences
from data_shards.files import claim_folder, file_sha256, fingerprint, replacing, write_text
from data_shards.manifest import (
    LEFT_OUT_REPORT,
    MANIFEST,
    PREVIEWS,
    Manifest,
    Shard,
    preview_path,
    read_manifest,
)
from data_shards.pictures import BadPictureError, PictureFolder, open_picture
from data_shards.progress import Progress
from data_shards.records import CaptionedImage, CaptionSet, LeftOut, Sample
from data_shards.seeds import derive_seed
from data_shards.shard_file import index_name, read_index, write_shard

log = logging.getLogger(__name__)

FAULTS_SHOWN = 5
PREVIEW_SIDE = 384


@dataclass(frozen=True)
class ShardOptions:
    shard_size: int = 500
    max_left_out: float = 0.05  # The share of pictures, and of captions, that may be unusable.


@dataclass(frozen=True)
class _Picture:
    image: CaptionedImage
    path: Path


class _Faults:
    """All that is left out, with a stop as soon as it is too much."""

    def __init__(self, captions: CaptionSet, limit: float) -> None:
        self.found: list[LeftOut] = []
        self._limit = limit
        self._totals = Counter(fault.kind for fault in captions.left_out)
        self._totals["picture"] += len(captions.images)
        self._totals["caption"] += sum(len(image.captions) for image in captions.images)

    def add(self, faults: Sequence[LeftOut]) -> None:
        self.found += faults
        for kind, count in self.counts().items() if faults else ():
            if count > self._limit * self._totals[kind]:
                raise UserError(
                    f"{count:,} of {self._totals[kind]:,} {kind}s cannot be used, and "
                    f"{self._limit:.0%} may be left out:\n{self.listing(kind)}\n"
                    "Mend them, or allow a larger share with --max-left-out. "
                    "Finished shards are kept."
                )

    def counts(self) -> dict[str, int]:
        return dict(Counter(fault.kind for fault in self.found))

    def listing(self, kind: str) -> str:
        lines = [f"  {fault}" for fault in self.found if fault.kind == kind]
        more = [f"  and {len(lines) - FAULTS_SHOWN:,} more"] if len(lines) > FAULTS_SHOWN else []
        return "\n".join(lines[:FAULTS_SHOWN] + more)


def write_shards(
    captions: CaptionSet,
    pictures: Path,
    load_extractor: Callable[[], Extractor],
    out: Path,
    options: ShardOptions,
) -> Manifest:
    """Write the shards, or those that an earlier call left missing. Every image needs a split."""
    faults = _Faults(captions, options.max_left_out)
    faults.add(captions.left_out)
    plan = _plan(captions.images, PictureFolder(pictures), options.shard_size, faults)
    extractor = load_extractor()
    source = fingerprint([(i.id, i.file, i.split, i.captions) for i in captions.images])
    manifest = Manifest(extractor.identity, source, options.shard_size)
    with claim_folder(out, MANIFEST):
        if (out / MANIFEST).exists():
            _require_same_settings(read_manifest(out, unfinished=True), manifest, out)
        else:
            manifest.save(out)
        kept = {stem: _finished_shard(out, stem, plan[stem]) for stem in plan}
        if finished := sum(shard is not None for shard in kept.values()):
            log.info(f"{finished} of {len(plan)} shards in {out} are finished already.")
        to_do = sum(len(plan[stem]) for stem in plan if kept[stem] is None)
        with Progress("Extracting", to_do, "pictures") as progress:
            for stem, members in plan.items():
                if (shard := kept[stem]) is None:
                    origin: dict[str, Any] = {"pictures": _checksums(members), "damaged": {}}
                    samples = _extract(members, extractor, origin["damaged"], faults, progress)
                    shard = write_shard(out, stem, samples, origin)
                else:
                    damaged = read_index(out / shard.index)["origin"]["damaged"]
                    faults.add([LeftOut("picture", *fault) for fault in damaged.items()])
                if shard.images:
                    manifest.splits.setdefault(stem.rpartition("-")[0], []).append(shard)
        for split in manifest.splits:
            _write_previews([m for s in plan if s[:-7] == split for m in plan[s]], out)
        _report(faults, out)
        manifest.left_out, manifest.complete = faults.counts(), True
        manifest.save(out)
    return manifest


def write_text_shards(captions: CaptionSet, out: Path, options: ShardOptions) -> Manifest:
    """Shards of the sentences alone. Every image needs a split."""
    faults = _Faults(captions, options.max_left_out)
    faults.add(captions.left_out)
    faults.add(
        [LeftOut("picture", i.file, "it has no caption") for i in captions.images if not i.captions]
    )
    source = fingerprint([(i.id, i.file, i.split, i.captions) for i in captions.images])
    manifest = Manifest(None, source, options.shard_size)
    splits: dict[str, list[Sample]] = {}
    for i in sorted(captions.images, key=lambda image: derive_seed("place", str(image.id))):
        if i.captions:
            splits.setdefault(str(i.split), []).append(Sample(i.id, i.file, (0, 0), i.captions))
    with claim_folder(out, MANIFEST):
        if (out / MANIFEST).exists():
            _require_same_settings(read_manifest(out, unfinished=True), manifest, out)
        manifest.save(out)
        for split, samples in sorted(splits.items()):
            for number, start in enumerate(range(0, len(samples), options.shard_size)):
                members = samples[start : start + options.shard_size]
                shard = write_shard(out, f"{split}-{number:06d}", members)
                manifest.splits.setdefault(split, []).append(shard)
        _report(faults, out)
        manifest.left_out, manifest.complete = faults.counts(), True
        manifest.save(out)
    return manifest


def _plan(
    images: Sequence[CaptionedImage], folder: PictureFolder, shard_size: int, faults: _Faults
) -> dict[str, list[_Picture]]:
    """The pictures of each shard. A missing one keeps its place, so finding it moves no other."""
    plan: dict[str, list[_Picture]] = {}
    unusable = []
    captioned_splits = {image.split for image in images if image.captions}
    placed: Counter[str | None] = Counter()
    # In hashed order, any prefix of a split is a random sample of it.
    for image in sorted(images, key=lambda image: derive_seed("place", str(image.id))):
        stem = f"{image.split}-{placed[image.split] // shard_size:06d}"
        placed[image.split] += 1
        try:
            if not image.captions and image.split in captioned_splits:
                raise BadPictureError(image.file, "the picture has no caption")
            picture = _Picture(image, folder.find(image.file))
            plan.setdefault(stem, []).append(picture)
        except BadPictureError as error:
            unusable.append(LeftOut("picture", image.file, error.reason))
    faults.add(unusable + _drop_stand_ins(plan))
    return dict(sorted(plan.items()))


def _drop_stand_ins(plan: dict[str, list[_Picture]]) -> list[LeftOut]:
    """A file found by its name alone cannot be the picture of two different paths."""
    claims: dict[Path, set[str]] = {}
    for member in chain.from_iterable(plan.values()):
        claims.setdefault(member.path, set()).add(member.image.file)
    dropped = []
    for members in plan.values():
        for member in [member for member in members if len(claims[member.path]) > 1]:
            if not member.path.as_posix().endswith(member.image.file):
                members.remove(member)
                reason = f"the picture is missing, and {member.path} may be another of that name"
                dropped.append(LeftOut("picture", member.image.file, reason))
    return dropped


def _require_same_settings(earlier: Manifest, wanted: Manifest, out: Path) -> None:
    if differences(earlier.extractor or {}, wanted.extractor or {}):
        cause = (
            f"another extractor ({describe(earlier.extractor)})" if earlier.extractor else "--text"
        )
    elif earlier.source != wanted.source:
        cause = "other captions or splits"
    elif earlier.shard_size != wanted.shard_size:
        cause = f"--shard-size {earlier.shard_size}"
    else:
        return
    raise UserError(f"{out} holds shards made with {cause}. Choose another --out, or delete it.")


def _checksums(members: Sequence[_Picture]) -> dict[str, int]:
    checksums = dict.fromkeys((member.image.file for member in members), 0)
    for member in members:
        with suppress(OSError):  # Opening the picture reports it.
            checksums[member.image.file] = zlib.crc32(member.path.read_bytes())
    return checksums


def _finished_shard(out: Path, stem: str, members: Sequence[_Picture]) -> Shard | None:
    """The shard from an earlier call, unless it is damaged or a picture of it was mended."""
    try:
        index = read_index(out / index_name(stem))
        shard, origin = Shard(**index["shard"]), index["origin"]
        intact = file_sha256(out / shard.file) == shard.sha256
    except (UserError, FileNotFoundError):
        return None
    checksums = _checksums(members)
    for file, checksum in origin["pictures"].items():
        if file not in origin["damaged"] and checksums.get(file) != checksum:
            raise UserError(
                f"{out} holds shards made with other pictures: {file} has changed or gone. "
                "Choose another --out, or delete it."
            )
    return shard if intact and checksums == origin["pictures"] else None


def _extract(
    members: Sequence[_Picture],
    extractor: Extractor,
    damaged: dict[str, str],
    faults: _Faults,
    progress: Progress,
) -> Iterator[Sample]:
    for start in range(0, len(members), EXTRACTION_BATCH):
        batch = members[start : start + EXTRACTION_BATCH]
        opened, prepared = [], []
        for member in batch:
            try:
                picture = open_picture(member.path)
            except BadPictureError as error:
                damaged[member.image.file] = error.reason
                faults.add([LeftOut("picture", member.image.file, error.reason)])
                continue
            opened.append((member.image, picture.size))
            prepared.append(extractor.prepare(picture))
        extracted = extractor.extract(prepared) if prepared else []
        for (image, size), regions in zip(opened, extracted, strict=True):
            yield Sample(image.id, image.file, size, image.captions, regions)
        progress.advance(len(batch))


def _write_previews(members: Sequence[_Picture], out: Path) -> None:
    for member in members[:PREVIEWS]:
        # A damaged picture is in the report already.
        with suppress(BadPictureError), replacing(preview_path(out, member.image.id)) as temporary:
            picture = open_picture(member.path)
            picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
            picture.save(temporary, "jpeg", quality=90)


def _report(faults: _Faults, out: Path) -> None:
    report = out / LEFT_OUT_REPORT
    write_text(report, "".join(json.dumps(asdict(fault)) + "\n" for fault in faults.found))
    for kind, count in faults.counts().items():
        log.warning(f"Left out {count:,} {kind}(s), listed in {report}:\n{faults.listing(kind)}")
