"""Captions as CSV, as JSON Lines and as COCO results."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator

from paracap.data_shards.common.spreadsheets import escaped
from paracap.trainer.inference.generation import Candidate
from paracap.trainer.outputs.base import Output, captioned
from paracap.trainer.outputs.journal import Journal

_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{12})\.jpg")


def _confidence(best: Candidate) -> dict[str, float]:
    return {} if best.confidence is None else {"confidence": round(best.confidence, 4)}


def _csv_row(cells: Iterable[object]) -> str:
    csv.writer(stream := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return stream.getvalue()


class CsvTable(Output):
    """It has a row for each candidate."""

    def pieces(self, journal: Journal) -> Iterator[str]:
        yield "\ufeff"  # By this mark, Excel knows UTF-8.
        for number, (photo, found) in enumerate(captioned(journal)):
            if not number:
                yield _csv_row(["image", "caption", *_confidence(found[0])])
            name = self.name_of(photo)
            for one in found:
                more = [_confidence(one).get(key, "") for key in _confidence(found[0])]
                yield _csv_row([name, escaped(one.text), *more])


class JsonLines(Output):
    """It has a line for each candidate."""

    def pieces(self, journal: Journal) -> Iterator[str]:
        for photo, found in captioned(journal):
            name = self.name_of(photo)
            for one in found:
                row = {"image": name, "caption": one.text, **_confidence(one)}
                yield json.dumps(row, ensure_ascii=False) + "\n"


class CocoResults(Output):
    """The format allows one caption for each picture."""

    def pieces(self, journal: Journal) -> Iterator[str]:
        yield "["
        for number, (photo, (best, *_)) in enumerate(captioned(journal)):
            numbered = _COCO_NAME.fullmatch(name := self.name_of(photo))
            row = {"image_id": int(numbered[1]) if numbered else name, "file_name": name}
            yield ",\n" * bool(number) + json.dumps(
                row | {"caption": best.text} | _confidence(best)
            )
        yield "]\n"
