"""Write what lies beside the finished shards: previews, and the list of duplicate pictures."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import groupby, islice

from paracap.data_shards.build.folder import ShardFolder
from paracap.data_shards.build.plan import Member, Origin
from paracap.data_shards.build.sources.duplicates import Hashed
from paracap.data_shards.common.files import replacing, write_text
from paracap.data_shards.format.manifest import OVERLAP_REPORT, PREVIEWS, preview_path
from paracap.data_shards.format.pictures import BadPictureError, open_picture
from paracap.data_shards.format.records import CaptionedImage, Location

log = logging.getLogger(__name__)

PREVIEW_SIDE = 384
_PREVIEW_NAMES = f"previews/{'[0-9a-f]' * 16}.jpg"


def write_previews(
    stored: Iterable[Member[Origin]],
    picture_of: Callable[[Origin], Location | None],
    folder: ShardFolder,
) -> None:
    """Save small copies of the first few pictures that each split stores, and delete all others."""
    wanted = {
        preview_path(folder.path, member.image.id): picture_of(member.place)
        for _, members in groupby(stored, lambda member: member.image.split)
        for member in islice(members, PREVIEWS)
    }
    for path, place in wanted.items():
        if place and not path.exists():
            # Given features are good without their picture.
            with suppress(BadPictureError), replacing(path, folder.writer) as temporary:
                picture = open_picture(place)
                picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
                picture.save(temporary, "jpeg", quality=90)
    for path in set(folder.path.glob(_PREVIEW_NAMES)) - wanted.keys():
        path.unlink(missing_ok=True)


def forget_previews(images: Iterable[CaptionedImage], folder: ShardFolder) -> None:
    present = set(folder.path.glob(_PREVIEW_NAMES))
    for path in present.intersection(preview_path(folder.path, image.id) for image in images):
        path.unlink(missing_ok=True)


def report_duplicates(
    pictures: Sequence[Hashed], drops: Callable[[CaptionedImage, str], bool], folder: ShardFolder
) -> None:
    """List the pictures whose bytes were in two splits, each with all its names."""
    dropped = [checksum for image, checksum in pictures if drops(image, checksum)]
    copies: dict[str, list[dict[str, str]]] = {checksum: [] for checksum in dropped}
    report = folder.path / OVERLAP_REPORT
    if not copies:
        report.unlink(missing_ok=True)
        return
    for image, checksum in pictures:
        if checksum in copies:
            copies[checksum].append({"split": str(image.split), "file": image.file})
    write_text(report, "".join(json.dumps(row) + "\n" for row in copies.values()), folder.writer)
    first = next(iter(copies.values()))
    example = " and ".join(f"{one['file']} in {one['split']}" for one in (first[0], first[-1]))
    log.warning(
        f"{len(copies):,} picture(s) are in two splits under different names, such as {example}. "
        f"Each stays only in the held-out split, so that no score is inflated. That leaves out "
        f"{len(dropped):,} image(s) with their captions. All the names are listed in {report}."
    )
