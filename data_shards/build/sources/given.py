"""Make samples from features that were extracted elsewhere."""

from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from paracap.data_shards.build.plan import Member
from paracap.data_shards.build.sources.base import Outcome, Outcomes, checksum
from paracap.data_shards.build.sources.threads import work_ahead
from paracap.data_shards.features.base import BrokenRowError, Row, Rows
from paracap.data_shards.features.regions import Checked, check
from paracap.data_shards.format.pictures import picture_size
from paracap.data_shards.format.records import Identity, LeftOut, Location, Sample

PROBED_ROWS = 15


@dataclass(frozen=True, slots=True)
class Given:
    rows: Rows
    picture: Location | None  # For its size and its preview.


class GivenFeatureSource:
    """A source of given features. All rows must have the shape that most of the first have."""

    def __init__(self, members: Sequence[Member[Given]]) -> None:
        whole = filter(None, (_first_whole(member.place.rows) for member in members))
        shapes = Counter((one.width, one.boxes is not None) for one in islice(whole, PROBED_ROWS))
        self._width, self._has_boxes = shapes.most_common(1)[0][0] if shapes else (0, False)

    def start(self) -> Identity:
        shape = {"feature_size": self._width, "boxes": self._has_boxes}
        return {"kind": "given", "name": "given", **shape}

    def make(self, shards: Sequence[Sequence[Member[Given]]]) -> Outcomes:
        return work_ahead(self._convert, chain.from_iterable(shards))

    def checksums(
        self, members: Sequence[Member[Given]], trusted: Container[str] | None = None
    ) -> Outcomes:
        return self.make([members])

    def _convert(self, member: Member[Given]) -> Outcome:
        """Make a sample from the image's first intact row, and record its other rows' faults."""
        image, given = member.image, member.place
        first: tuple[Row, Checked] | None = None
        faults = []
        for row in given.rows.features:
            try:
                checked = self._fitting(_load(row, given.rows))
                if first and not checked.equals(first[1]):
                    raise BrokenRowError(f"it differs from {first[0].place}, which is used")
                first = first or (row, checked)
            except BrokenRowError as error:
                faults.append(LeftOut("row", row.place, str(error)))
        if first is None:
            reason = f"its features cannot be used ({faults[0]})"
            return Outcome("", None, [image.left_out(reason), *faults[1:]])
        checked = first[1]
        measured = picture_size(given.picture) if given.picture and not checked.size else None
        size, regions = checked.placed(measured)
        sample = Sample(image.id, image.file, size, image.captions, regions)
        contents = (regions.features.tobytes(), regions.boxes.tobytes(), repr(size).encode())
        return Outcome(checksum(*contents), sample, faults)

    def _fitting(self, checked: Checked) -> Checked:
        if checked.width != self._width:
            raise BrokenRowError(
                f"a region has {checked.width:,} values, and most have {self._width:,}"
            )
        if self._has_boxes and checked.boxes is None:
            raise BrokenRowError("it has no boxes, and most have")
        return checked


def _load(row: Row, rows: Rows) -> Checked:
    arrays = row.load()
    if arrays.boxes is None and rows.boxes:
        try:
            arrays.boxes = rows.boxes.load().features
        except BrokenRowError as error:
            raise BrokenRowError(f"its boxes, {rows.boxes.place}: {error}") from None
    return check(arrays)


def _first_whole(rows: Rows) -> Checked | None:
    for row in rows.features:
        with suppress(BrokenRowError):
            return _load(row, rows)
    return None
