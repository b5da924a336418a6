"""Make shards in this process, and tell which shards of a stopped run are up to date."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Generic

from paracap.data_shards.build.plan import Member, Origin, Plan, split_of
from paracap.data_shards.build.sources.base import FeatureSource, Outcome
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import file_sha256
from paracap.data_shards.format.manifest import Shard
from paracap.data_shards.format.records import LeftOut, Sample
from paracap.data_shards.format.shard_file import index_name, read_index, write_shard

Notify = Callable[[list[LeftOut]], None]  # Called for each member, with its faults.


@dataclass(frozen=True)
class Finished:
    """A finished shard, with the checksums of its inputs by their images' ids."""

    shard: Shard
    stored: dict[str, str]
    unusable: dict[str, str]
    duplicates: dict[str, str]  # Not stored, since a more held-out split has them.
    faults: list[LeftOut]


class OneProcess(Generic[Origin]):
    def __init__(self, source: FeatureSource[Origin]) -> None:
        self._source = source
        self.identity = source.start()

    def make(self, out: Path, plan: Plan[Origin], notify: Notify) -> None:
        with closing(self._source.make(list(plan.values()))) as outcomes:
            for stem, members in plan.items():
                origin: dict[str, Any] = {"stored": {}, "unusable": {}, "faults": []}
                own = zip(members, islice(outcomes, len(members)), strict=True)
                write_shard(out, stem, _samples(own, origin, notify), origin)


def _samples(
    outcomes: Iterable[tuple[Member[Origin], Outcome]], origin: dict[str, Any], notify: Notify
) -> Iterator[Sample]:
    for member, outcome in outcomes:
        if outcome.checksum:
            group = "stored" if outcome.sample else "unusable"
            group = "duplicates" if outcome.is_duplicate else group
            origin.setdefault(group, {})[str(member.image.id)] = outcome.checksum
        origin["faults"] += ([*fault.to_json().values()] for fault in outcome.faults)
        notify(outcome.faults)
        if outcome.sample:
            yield outcome.sample


def read_finished(out: Path, stem: str) -> Finished | None:
    """Return a shard if it is finished. Its index shows that, since it is written last."""
    found = read_indexed(out, stem)
    with suppress(FileNotFoundError):
        if found and (out / found.shard.file).stat().st_size == found.shard.bytes:
            return found
    return None


def read_indexed(out: Path, stem: str) -> Finished | None:
    """Return what a shard's index says, whatever has become of its tar."""
    try:
        index = read_index(out / index_name(stem))
        shard, origin = Shard(**index["shard"]), index["origin"]
        if shard.file != f"{stem}.tar":
            return None
        faults = [
            LeftOut(kind, place, reason, split_of(stem)) for kind, place, reason in origin["faults"]
        ]
        stored, unusable = dict(origin["stored"]), dict(origin["unusable"])
        return Finished(shard, stored, unusable, dict(origin.get("duplicates", {})), faults)
    except (UserError, FileNotFoundError, KeyError, TypeError, ValueError):
        return None


def is_current(
    finished: Finished, members: Sequence[Member[Origin]], source: FeatureSource[Origin], out: Path
) -> bool:
    """Tell whether a shard can be kept: its tar is intact, and no input has changed."""
    checksums, duplicates, broken_rows = {}, set(), []
    for member, outcome in zip(members, source.checksums(members), strict=True):
        if outcome.checksum:
            checksums[str(member.image.id)] = outcome.checksum
        if outcome.is_duplicate:
            duplicates.add(str(member.image.id))
        broken_rows += [fault for fault in outcome.faults if fault.kind == "row"]
    return (
        checksums == finished.stored | finished.unusable | finished.duplicates
        and duplicates == finished.duplicates.keys()
        and broken_rows == [fault for fault in finished.faults if fault.kind == "row"]
        and file_sha256(out / finished.shard.file) == finished.shard.sha256
    )
