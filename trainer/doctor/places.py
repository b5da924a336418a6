"""Checking the data that a training reads, and the disk that it writes to."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.load.dataset import Dataset
from paracap.data_shards.load.storage import Place
from paracap.trainer.doctor.findings import Finding

SAMPLES_READ = 16  # Of each split, evenly spaced.
LEAST_FREE, AMPLE_FREE = 10**9, 10 * 10**9


def check_data(place: Place | None) -> Finding:
    if place is None:
        return Finding("skipped", "no --data was given")
    dataset = Dataset(place)
    names = list(dataset.manifest.splits)
    dataset.check_files(names)
    sizes = []
    for name in names:
        split = dataset.split(name)
        positions = range(0, len(split), len(split) // SAMPLES_READ + 1)
        list(split.stored(positions, with_regions=dataset.manifest.extractor is not None))
        sizes.append(f"{len(split):,} {name}")
    fingerprint = dataset.manifest.fingerprint
    return Finding("ok", f"{dataset.name} has {', '.join(sizes)}; fingerprint {fingerprint}")


def _nearest_existing(out: Path) -> Path:
    return next(folder for folder in (out, *out.absolute().parents) if folder.exists())


@contextmanager
def marker_file(out: Path) -> Iterator[str | None]:
    """Create a file where `out` will be, and yield its name for the other nodes to look for."""
    name = None
    with suppress(OSError):  # `check_disk` reports it.
        descriptor, name = tempfile.mkstemp(prefix=".paracap-doctor-", dir=_nearest_existing(out))
        os.close(descriptor)
    try:
        yield name
    finally:
        if name:
            os.unlink(name)


def check_disk(out: Path, marker: str | None) -> Finding:
    folder = _nearest_existing(out)
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:  # A full quota shows only on writing.
            probe.write(bytes(2**20))
            probe.flush()
            os.fsync(probe.fileno())
    except OSError as error:
        raise UserError(
            f"Cannot write into {folder} ({error.strerror}). Free some space or fix its "
            "permissions, or choose another --out."
        ) from None
    if marker and not Path(marker).exists():
        raise UserError(
            f"{out} is not the folder that rank 0 sees, so no checkpoint could be read back. "
            "Choose an --out on a file system that all nodes share."
        )
    free = shutil.disk_usage(folder).free
    text = f"{free / 1e9:,.0f} GB are free for {out}"
    if free >= AMPLE_FREE:
        return Finding("ok", text)
    return Finding(
        "warning" if free >= LEAST_FREE else "failed",
        f"Only {free / 1e9:.1f} GB are free for {out}, and each checkpoint takes 12 to 16 bytes a "
        "parameter. Free some space, or choose another --out.",
    )
