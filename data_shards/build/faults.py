"""All that is left out, with a stop as soon as it is too much."""

import json
import logging
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import write_text
from paracap.data_shards.format.records import CaptionSet, LeftOut

log = logging.getLogger(__name__)

FAULTS_SHOWN = 5


class TooManyFaultsError(UserError):
    pass


class Faults:
    """`limit` is the share of each kind that may be left out."""

    def __init__(self, captions: CaptionSet, limit: float) -> None:
        self.found: list[LeftOut] = []
        self.counts: Counter[str] = Counter()
        self.totals = Counter(fault.kind for fault in captions.left_out)
        self.totals["picture"] += len(captions.images)
        self.totals["caption"] += sum(len(image.captions) for image in captions.images)
        self._limit = limit

    def add(self, faults: Iterable[LeftOut]) -> None:
        for fault in (new := list(faults)):
            self.found.append(fault)
            self.counts[fault.kind] += 1
        if new and not self._limit:
            raise TooManyFaultsError(
                f"{new[0]}.\nMend it, or let Paracap leave it out: run without --strict, and with "
                "a --max-left-out above 0."
            )
        for kind, count in self.counts.items():
            if count > self._limit * self.totals[kind]:
                raise TooManyFaultsError(
                    f"{count:,} of {self.totals[kind]:,} {kind}s cannot be used, and "
                    f"{self._limit * 100:g}% may be left out:\n{self._listing(kind)}\n"
                    "Mend them, or allow a larger share with --max-left-out."
                )

    def keep_first(self, count: int) -> None:
        del self.found[count:]
        self.counts = Counter(fault.kind for fault in self.found)

    def save(self, report: Path, writer: str) -> None:
        write_text(report, "".join(json.dumps(f.to_json()) + "\n" for f in self.found), writer)

    def warn(self, report: Path) -> None:
        for kind, count in self.counts.items():
            log.warning(f"Left out {count:,} {kind}(s), listed in {report}:\n{self._listing(kind)}")

    def _listing(self, kind: str) -> str:
        lines = islice((f"  {fault}" for fault in self.found if fault.kind == kind), FAULTS_SHOWN)
        more = self.counts[kind] - FAULTS_SHOWN
        return "\n".join([*lines, *([f"  and {more:,} more"] if more > 0 else [])])
