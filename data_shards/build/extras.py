"""What lies beside the shards once all are made: previews, and the pictures that splits share."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

from paracap.data_shards.build.folder import ShardFolder
from paracap.data_shards.build.making import Finished
from paracap.data_shards.build.plan import Member, Origin, Plan, split_of
from paracap.data_shards.common.files import replacing, write_text
from paracap.data_shards.format.manifest import OVERLAP_REPORT, PREVIEWS, preview_path
from paracap.data_shards.format.pictures import BadPictureError, open_picture
from paracap.data_shards.format.records import Location

log = logging.getLogger(__name__)

PREVIEW_SIDE = 384

Stored = dict[str, list[tuple[Member[Origin], str]]]  # Each split's members, with their checksums.


def stored_members(plan: Plan[Origin], finished: Mapping[str, Finished]) -> Stored[Origin]:
    stored: Stored[Origin] = {}
    for stem, members in plan.items():
        checksums = finished[stem].stored
        stored.setdefault(split_of(stem), []).extend(
            (member, checksums[key])
            for member in members
            if (key := str(member.image.id)) in checksums
        )
    return stored


def write_previews(
    stored: Stored[Origin], picture_of: Callable[[Origin], Location | None], folder: ShardFolder
) -> None:
    wanted = {
        preview_path(folder.path, member.image.id): picture_of(member.place)
        for members in stored.values()
        for member, _ in members[:PREVIEWS]
    }
    for path, place in wanted.items():
        if place and not path.exists():
            # Given features are good without their picture.
            with suppress(BadPictureError), replacing(path, folder.writer) as temporary:
                picture = open_picture(place)
                picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
                picture.save(temporary, "jpeg", quality=90)
    for members in stored.values():  # A mended picture pushes a later one out of the first few.
        for member, _ in members[PREVIEWS : 2 * PREVIEWS]:
            preview_path(folder.path, member.image.id).unlink(missing_ok=True)


def report_overlap(stored: Stored[Origin], folder: ShardFolder) -> None:
    """Equal bytes under two names, which no caption file can show."""
    copies: dict[str, list[tuple[str, str]]] = {}
    for split, members in stored.items():
        for member, checksum in members:
            copies.setdefault(checksum, []).append((split, member.image.file))
    shared = [group for group in copies.values() if group[0][0] != group[-1][0]]
    if not shared:
        return
    report = folder.path / OVERLAP_REPORT
    rows = ([{"split": split, "file": file} for split, file in group] for group in shared)
    write_text(report, "".join(json.dumps(row) + "\n" for row in rows), folder.writer)
    example = " and ".join(f"{file} in {split}" for split, file in (shared[0][0], shared[0][-1]))
    log.warning(
        f"{len(shared):,} picture(s) are in two splits under different names, such as {example}. "
        f"That inflates the scores. They are listed in {report}: take one of each out of the "
        "captions."
    )
