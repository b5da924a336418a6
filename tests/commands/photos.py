"""A folder of captioned pictures that a test changes between commands."""

import shutil

from paracap.data_shards.build.scenes import make_scene
from tests.support import stored_samples


class Photos:
    """Pictures with side files, which name no splits, and the folder of their shards."""

    def __init__(self, folder):
        self.folder, self.out = folder / "photos", folder / "data"
        self.words = ["shards", str(self.folder), "--extractor", "scenes", "--shard-size", "8"]
        self.words += ["--out", str(self.out)]

    def add(self, *numbers):
        self.folder.mkdir(exist_ok=True)
        for number in numbers:
            make_scene(number).draw().save(self.folder / f"{number}.png")
            self.caption(f"{number}.png", f"Scene {number}")

    def caption(self, name, text):
        (self.folder / name).with_suffix(".txt").write_text(text)

    def copy(self, name, other):
        shutil.copy(self.folder / name, self.folder / other)
        self.caption(other, "A copy")

    def remove(self, *names):
        for name in names:
            (self.folder / name).unlink()
            (self.folder / name).with_suffix(".txt").unlink()

    def splits(self):
        return {file: sample[0] for file, sample in stored_samples(self.out).items()}

    def one_in(self, split):
        return min(file for file, own in self.splits().items() if own == split)
