"""Update a folder: write the changed shards beside the old ones, and then replace the manifest."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Generic

from paracap.data_shards.build.changes import Changes
from paracap.data_shards.build.extras import forget_previews, report_duplicates, write_previews
from paracap.data_shards.build.faults import Faults
from paracap.data_shards.build.folder import ShardFolder
from paracap.data_shards.build.growth.comparison import compare
from paracap.data_shards.build.growth.inventory import Inventory
from paracap.data_shards.build.growth.placement import place
from paracap.data_shards.build.growth.recognition import Candidate, recognise, settled_splits
from paracap.data_shards.build.making import read_finished
from paracap.data_shards.build.options import ShardOptions
from paracap.data_shards.build.plan import Member, Origin, Plan, digest_of, split_of, stored_rank
from paracap.data_shards.build.processes import start_processes
from paracap.data_shards.build.sources.base import FeatureSource
from paracap.data_shards.build.sources.copies import WithCopies
from paracap.data_shards.build.sources.duplicates import WithoutDuplicates
from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.manifest import Manifest
from paracap.data_shards.format.records import CaptionedImage, Location

log = logging.getLogger(__name__)

MOST_REMOVED = 0.5  # Beyond this share, the input is more likely wrong than changed.


class Update(Generic[Origin]):
    """Constructing one works out what must change, and writes nothing."""

    def __init__(
        self,
        folder: ShardFolder,
        earlier: Manifest,
        images: Sequence[CaptionedImage],
        found: Sequence[Member[Origin]],
        source: FeatureSource[Origin],
        faults: Faults,
        options: ShardOptions,
    ) -> None:
        self._folder, self._earlier, self._images = folder, earlier, images
        self._found, self._faults, self._options = found, faults, options
        self._inventory = inventory = Inventory(folder, earlier)
        usable = self._examine(source)
        recognise(usable, inventory.entries)
        self._overruled = self._settle_splits(usable)
        self._pictures = [(one.member.image, one.checksum) for one in usable]
        self._source = WithoutDuplicates(WithCopies(source, folder.path), self._pictures)
        self._kept = [o for o in usable if not self._source.drops(o.member.image, o.checksum)]
        self._digest = digest_of(images)
        same_captions = self._digest == earlier.source
        placement = place(self._kept, inventory.shards, earlier.shard_size, same_captions)
        self._shards = placement.shards
        self._changes = compare(self._kept, inventory.entries)
        del self._changes.images["added"][: placement.recovered]
        self._changes.alters_data = self._shards.keys() != inventory.shards.keys()
        unseen = (one.checksum not in inventory.samples for one in self._kept if one.checksum)
        self._changes.extracted = sum(unseen)

    def _examine(self, source: FeatureSource[Origin]) -> list[Candidate[Origin]]:
        """Hash every input, and try out the new ones, so that all faults are known beforehand."""
        members = sorted(self._found, key=lambda m: (str(m.image.split), stored_rank(m.image)))
        outcomes, usable = source.checksums(members, self._inventory.samples), []
        with Progress("Comparing", len(members), "images") as progress:
            for member, outcome in zip(members, outcomes, strict=True):
                self._faults.add(outcome.faults)
                if not any(fault.kind == "picture" for fault in outcome.faults):
                    usable.append(Candidate(member, outcome.checksum))
                progress.advance()
        return usable

    def _settle_splits(self, usable: Sequence[Candidate[Origin]]) -> list[str]:
        """Put known pictures into their stored splits, and describe those that this moves."""
        moves = []
        for candidate, split in zip(usable, settled_splits(usable, self._inventory), strict=True):
            if (image := candidate.member.image).split != split:
                moves.append(f"{image.file or image.id} in {split} and not in {image.split}")
                image.split = split
        return moves

    def run(self, picture_of: Callable[[Origin], Location | None]) -> Manifest | None:
        """Write this part's shards, and switch to the new data if no other part has work left.

        Return None if another process has changed the data meanwhile.
        """
        folder, options, to_do = self._folder, self._options, self._own_work()
        processes = max(min(options.processes, len(to_do)), 1)
        with start_processes(self._source, processes, options.gpus) as makers:
            manifest = Manifest(makers.identity, self._digest, options.shard_size)
            if not folder.claim_update(self._earlier, manifest, options.part):
                return None
            self._review()
            folder.discard(to_do)
            with Progress("Sharding", sum(map(len, to_do.values())), "images") as progress:
                makers.make(folder.path, to_do, lambda _: progress.advance())
        with folder.alone():
            if (present := folder.manifest()) == self._earlier:
                return self._switch(manifest, picture_of)
        is_ours = present and present.stems == self._shards.keys()  # Another part was the last.
        return present if is_ours else None

    def _own_work(self) -> Plan[Origin]:
        """Return this part's share of the changed shards, and of the damaged ones."""
        old, own = self._inventory.shards, []
        for is_old in (False, True):
            stems = [stem for stem in self._shards if (stem in old) == is_old]
            own += [stems[number] for number in self._options.part.share(len(stems))]
        return {stem: self._members(stem) for stem in own if stem not in self._inventory.intact}

    def _members(self, stem: str) -> list[Member[Origin]]:
        samples, old = self._inventory.samples, self._inventory.shards.get(stem)
        members = [replace(o.member, copy_of=samples.get(o.checksum)) for o in self._shards[stem]]
        if old and old.left_out:
            # A repair runs the batches of the first time, since rounding may depend on them.
            left_out = old.left_out - {one.key for one in self._kept}
            members += [member for member in self._found if str(member.image.id) in left_out]
        return sorted(members, key=lambda member: stored_rank(member.image))

    def _review(self) -> None:
        out, changes = self._folder.path, self._changes
        if self._earlier.complete:
            self._options.review(changes)
            if not self._options.allow_removal:
                self._refuse_losses(changes)
            log.info(f"Changes to the images in {out}: {changes}.")
        if self._overruled:
            log.warning(
                f"A picture that {out} has held keeps its split, and so do its copies. That puts "
                f"{len(self._overruled):,} image(s) elsewhere than the input would, such as "
                f"{self._overruled[0]}. To split anew, choose another --out, and add --reuse {out}"
            )
        kept = sum(stem in self._inventory.intact for stem in self._shards)
        log.info(
            f"{kept} of {len(self._shards)} shards in {out} are finished already, and "
            f"{changes.extracted:,} picture(s) are new to them."
        )

    def _refuse_losses(self, changes: Changes) -> None:
        """Refuse what looks like a mishap, since the shards may be a picture's only record."""
        out, removed, stored = self._folder.path, changes.images["removed"], self._inventory.entries
        usable = {id(image) for image, _ in self._pictures}
        broken = [image for image in self._images if image.captions and id(image) not in usable]
        names = {name for image in broken for name in (image.file, str(image.id))}
        gone = set(stored).difference(one.entry for one in self._kept)
        if lost := sorted(e.file or e.key for e in gone if names & {e.file, e.key}):
            raise UserError(
                f"{len(lost):,} picture(s) that {out} holds are now missing or damaged, such as "
                f"{lost[0]}. Put them back, or remove their captions, or add --allow-removal."
            )
        if len(removed) > MOST_REMOVED * len(stored):
            raise UserError(
                f"The input lacks {len(removed):,} of the {len(stored):,} images that {out} holds, "
                f"such as {removed[0]}. To add to the shards, name the earlier captions too. "
                "Otherwise choose another --out, or add --allow-removal."
            )

    def _switch(
        self,
        manifest: Manifest,
        picture_of: Callable[[Origin], Location | None],
    ) -> Manifest:
        folder, present = self._folder, self._folder.stems()
        for stem, group in self._shards.items():
            if not (finished := stem in present and read_finished(folder.path, stem)):
                return replace(manifest, splits={})
            planned = {one.key: one.checksum for one in group if one.checksum}
            if finished.stored != planned or finished.shard.images != len(group):
                folder.remove([stem])
                raise UserError(
                    f"An input changed while {folder.path} was being updated. Run the same "
                    "command again."
                )
            manifest.splits.setdefault(split_of(stem), []).append(finished.shard)
        self._inventory.remember_splits({one.checksum for one in self._kept})
        # A preview goes by its image's id, which may now stand for another picture.
        was = {entry.key: entry.checksum for entry in self._inventory.entries}
        forget_previews(
            (o.member.image for o in self._kept if was.get(o.key) != o.checksum), folder
        )
        report_duplicates(self._pictures, self._source.drops, folder)
        folder.finish(manifest, self._faults, self._shards)
        write_previews((o.member for g in self._shards.values() for o in g), picture_of, folder)
        return manifest
