"""Write what lies beside the finished shards: previews, and the list of duplicate pictures."""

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


def write_previews(
    plan: Plan[Origin],
    finished: Mapping[str, Finished],
    picture_of: Callable[[Origin], Location | None],
    folder: ShardFolder,
) -> None:
    """Save small copies of the first few pictures that each split stores."""
    stored: dict[str, list[Member[Origin]]] = {}
    for stem, members in plan.items():
        own = (member for member in members if str(member.image.id) in finished[stem].stored)
        stored.setdefault(split_of(stem), []).extend(own)
    wanted = {
        preview_path(folder.path, member.image.id): picture_of(member.place)
        for members in stored.values()
        for member in members[:PREVIEWS]
    }
    for path, place in wanted.items():
        if place and not path.exists():
            # Given features are good without their picture.
            with suppress(BadPictureError), replacing(path, folder.writer) as temporary:
                picture = open_picture(place)
                picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
                picture.save(temporary, "jpeg", quality=90)
    for members in stored.values():  # A mended picture pushes a later one out of the first few.
        for member in members[PREVIEWS : 2 * PREVIEWS]:
            preview_path(folder.path, member.image.id).unlink(missing_ok=True)


def report_duplicates(
    plan: Plan[Origin], finished: Mapping[str, Finished], folder: ShardFolder
) -> None:
    """List the pictures whose bytes were in two splits, each with all its names."""
    copies: dict[str, list[dict[str, str]]] = {
        checksum: [] for shard in finished.values() for checksum in shard.duplicates.values()
    }
    report = folder.path / OVERLAP_REPORT
    if not copies:
        report.unlink(missing_ok=True)
        return
    for stem, members in plan.items():
        checksums = finished[stem].stored | finished[stem].unusable | finished[stem].duplicates
        for image in (member.image for member in members):
            if (checksum := checksums.get(str(image.id), "")) in copies:
                copies[checksum].append({"split": split_of(stem), "file": image.file})
    write_text(report, "".join(json.dumps(row) + "\n" for row in copies.values()), folder.writer)
    first = next(iter(copies.values()))
    example = " and ".join(f"{one['file']} in {one['split']}" for one in (first[0], first[-1]))
    dropped = sum(len(shard.duplicates) for shard in finished.values())
    log.warning(
        f"{len(copies):,} picture(s) are in two splits under different names, such as {example}. "
        f"Each stays only in the held-out split, so that no score is inflated. That leaves out "
        f"{dropped:,} image(s) with their captions. All the names are listed in {report}."
    )
