"""Decide which images each shard holds and which shards each part makes, on any machine alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.common.seeds import derive_seed
from paracap.data_shards.format.manifest import Shard
from paracap.data_shards.format.records import CaptionedImage

Origin = TypeVar("Origin")


@dataclass(frozen=True, slots=True)
class StoredSample:
    """Where the output folder already holds the sample of the input with this checksum."""

    shard: Shard
    number: int
    checksum: str


@dataclass(frozen=True, slots=True)
class Member(Generic[Origin]):
    """An image of a shard, with the place of its picture or its features."""

    image: CaptionedImage
    place: Origin
    copy_of: StoredSample | None = None


Plan = dict[str, list[Member[Origin]]]  # By the shard's stem, such as train-000007.


@dataclass(frozen=True)
class Part:
    number: int = 1  # From 1 to `count`.
    count: int = 1

    def share(self, shards: int) -> range:
        return range((self.number - 1) * shards // self.count, self.number * shards // self.count)


def split_of(stem: str) -> str:
    return stem.rpartition("-")[0]


def stored_rank(image: CaptionedImage) -> int:
    return derive_seed("place", str(image.id))


def in_stored_order(images: Iterable[CaptionedImage]) -> list[CaptionedImage]:
    """Sort images by a hash of their ids, so that any prefix of a split is a random sample."""
    return sorted(images, key=stored_rank)


def digest_of(images: Iterable[CaptionedImage]) -> str:
    return fingerprint([(image.id, image.file, image.split, image.captions) for image in images])


def plan_shards(
    images: Sequence[CaptionedImage], found: Iterable[Member[Origin]], shard_size: int
) -> Plan[Origin]:
    """Deal the images out to shards.

    An image that was not found keeps its place, so finding it later moves no other.
    """
    members = {id(member.image): member for member in found}
    splits: dict[str, list[CaptionedImage]] = {}
    for image in in_stored_order(images):
        splits.setdefault(str(image.split), []).append(image)
    return {
        f"{split}-{start // shard_size:06d}": [
            members[id(image)] for image in own[start : start + shard_size] if id(image) in members
        ]
        for split, own in sorted(splits.items())
        for start in range(0, len(own), shard_size)
    }
