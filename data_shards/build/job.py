"""Run `paracap shards`: make this part's share of a first build, or else of an update."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from paracap.data_shards.build.extras import report_duplicates, write_previews
from paracap.data_shards.build.faults import Faults, TooManyFaultsError
from paracap.data_shards.build.folder import ShardFolder
from paracap.data_shards.build.growth.update import Update
from paracap.data_shards.build.making import is_current, read_finished
from paracap.data_shards.build.options import ShardOptions
from paracap.data_shards.build.plan import Member, Origin, Plan, digest_of, plan_shards, split_of
from paracap.data_shards.build.processes import start_processes
from paracap.data_shards.build.sources.base import FeatureSource
from paracap.data_shards.build.sources.duplicates import WithoutDuplicates, hash_held_out
from paracap.data_shards.common.progress import Progress
from paracap.data_shards.format.manifest import LEFT_OUT_REPORT, Manifest
from paracap.data_shards.format.records import CaptionedImage, CaptionSet, LeftOut, Location

log = logging.getLogger(__name__)


class Job:
    def __init__(self, captions: CaptionSet, folder: ShardFolder, options: ShardOptions) -> None:
        self.faults = Faults(captions, options.max_left_out)
        self._captions, self._folder, self._options = captions, folder, options

    def usable_images(self, uncaptioned_splits: bool) -> list[CaptionedImage]:
        """Return the images that have captions, and record the others as left out.

        With `uncaptioned_splits`, a split that has no captions at all is kept, to be captioned.
        """
        images = self._captions.images
        captioned = {image.split for image in images if image.captions or not uncaptioned_splits}
        bare = [image for image in images if not image.captions and image.split in captioned]
        self.faults.add(self._captions.left_out)
        self.faults.add(image.left_out("the picture has no caption") for image in bare)
        return [image for image in images if image.captions or image.split not in captioned]

    def run(
        self,
        images: Sequence[CaptionedImage],
        found: Sequence[Member[Origin]],
        source: FeatureSource[Origin],
        picture_of: Callable[[Origin], Location | None],
    ) -> Manifest:
        """Make this part's shards. The manifest is incomplete if other parts have more to make."""
        folder, all_images = self._folder, self._captions.images
        known_before = len(self.faults.found)
        while (earlier := folder.manifest()) and (
            earlier.complete or (folder.stems() and earlier.source != digest_of(all_images))
        ):
            update = Update(folder, earlier, all_images, found, source, self.faults, self._options)
            if manifest := update.run(picture_of):
                return manifest
            self.faults.keep_first(known_before)  # Compare with the data that is there now.
        plan = plan_shards(images, found, self._options.shard_size)
        return self._build(
            plan, WithoutDuplicates(source, hash_held_out(source, found)), picture_of
        )

    def _build(
        self,
        plan: Plan[Origin],
        source: WithoutDuplicates[Origin],
        picture_of: Callable[[Origin], Location | None],
    ) -> Manifest:
        options, folder, digest = self._options, self._folder, digest_of(self._captions.images)
        share = options.part.share(len(plan))
        own = dict(list(plan.items())[share.start : share.stop])
        known_before = len(self.faults.found)
        processes = max(min(options.processes, len(own)), 1)
        with start_processes(source, processes, options.gpus) as makers:
            manifest = Manifest(makers.identity, digest, options.shard_size)
            folder.claim(manifest, share)
            if to_do := self._unfinished(own, source):
                folder.discard(to_do)
                with Progress("Sharding", sum(map(len, to_do.values())), "images") as progress:

                    def notify(faults: list[LeftOut]) -> None:
                        self.faults.add(faults)
                        progress.advance()

                    makers.make(folder.path, to_do, notify)
        # The report takes the shards' faults from their indexes, whoever made them and when.
        self.faults.keep_first(known_before)
        with folder.alone():
            return self._finish(plan, manifest, source, picture_of)

    def _unfinished(self, plan: Plan[Origin], source: FeatureSource[Origin]) -> Plan[Origin]:
        out, to_do = self._folder.path, {}
        with Progress("Checking", len(plan), "shards") as progress:
            for stem, members in plan.items():
                finished = read_finished(out, stem)
                if finished and is_current(finished, members, source, out):
                    self.faults.add(finished.faults)
                else:
                    to_do[stem] = members
                progress.advance()
        if kept := len(plan) - len(to_do):
            log.info(f"{kept} of {len(plan)} shards in {out} are finished already.")
        return to_do

    def _finish(
        self,
        plan: Plan[Origin],
        begun: Manifest,
        source: WithoutDuplicates[Origin],
        picture_of: Callable[[Origin], Location | None],
    ) -> Manifest:
        folder = self._folder
        if not folder.stems().issuperset(plan):
            return begun
        finished = {stem: one for stem in plan if (one := read_finished(folder.path, stem))}
        if len(finished) < len(plan):
            return begun
        manifest, stored, pictures = replace(begun, splits={}), [], []
        self.faults.add(fault for one in finished.values() for fault in one.faults)
        for stem, one in finished.items():
            if one.shard.images:
                manifest.splits.setdefault(split_of(stem), []).append(one.shard)
            stored += [member for member in plan[stem] if str(member.image.id) in one.stored]
            checksums = one.stored | one.unusable | one.duplicates
            pictures += [(m.image, checksums.get(str(m.image.id), "")) for m in plan[stem]]
        write_previews(stored, picture_of, folder)
        report_duplicates(pictures, source.drops, folder)
        folder.finish(manifest, self.faults, plan)
        return manifest


@contextmanager
def open_job(captions: CaptionSet, out: Path, options: ShardOptions) -> Iterator[Job]:
    """Yield a job on an output folder. If too much is left out, its report is still written."""
    with closing(ShardFolder(out, options.part)) as folder:
        job = Job(captions, folder, options)
        try:
            yield job
        except TooManyFaultsError as error:
            with folder.alone():
                if (earlier := folder.manifest()) and earlier.complete:
                    raise
                job.faults.save(out / LEFT_OUT_REPORT, folder.writer)
            raise TooManyFaultsError(
                f"{error} All that was found is listed in {out / LEFT_OUT_REPORT}. "
                "Finished shards are kept."
            ) from None
