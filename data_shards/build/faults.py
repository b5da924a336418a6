"""Count the input that is left out, and stop as soon as it is too much."""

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

_Scope = tuple[str, str | None]  # A kind of fault, and a split or None for all of them.


class TooManyFaultsError(UserError):
    pass


class Faults:
    """Counts what is left out. `limit` is the share of each kind that may be.

    The limit holds for all the data and for each split, since a score on what remains of a small
    test split would mislead.
    """

    def __init__(self, captions: CaptionSet, limit: float) -> None:
        self.found: list[LeftOut] = []
        self._limit = limit
        self._counts: Counter[_Scope] = Counter()
        self.totals = Counter(scope for fault in captions.left_out for scope in _scopes(fault))
        for image in captions.images:
            for split in {None, image.split}:
                self.totals["picture", split] += 1
                self.totals["caption", split] += len(image.captions)

    @property
    def counts(self) -> dict[str, int]:
        """How many of each kind are left out, in all splits together."""
        return {kind: count for (kind, split), count in self._counts.items() if split is None}

    def add(self, faults: Iterable[LeftOut]) -> None:
        """Record some faults, and raise TooManyFaultsError if they pass the limit."""
        self.found += (new := list(faults))
        self._counts.update(scope for fault in new for scope in _scopes(fault))
        if new and not self._limit:
            raise TooManyFaultsError(
                f"{new[0]}.\nMend it, or let Paracap leave it out: run without --strict, and with "
                "a --max-left-out above 0."
            )
        for (kind, split), count in self._counts.items():
            if count > self._limit * (total := self.totals[kind, split]):
                where = f" of the split '{split}'" if split else ""
                raise TooManyFaultsError(
                    f"{count:,} of {total:,} {kind}s{where} cannot be used, and "
                    f"{self._limit * 100:g}% may be left out:\n{self._listing(kind, split)}\n"
                    "Mend them, or allow a larger share with --max-left-out."
                )

    def keep_first(self, count: int) -> None:
        del self.found[count:]
        self._counts = Counter(scope for fault in self.found for scope in _scopes(fault))

    def save(self, report: Path, writer: str) -> None:
        write_text(report, "".join(json.dumps(f.to_json()) + "\n" for f in self.found), writer)

    def warn(self, report: Path) -> None:
        for kind, count in self.counts.items():
            log.warning(f"Left out {count:,} {kind}(s), listed in {report}:\n{self._listing(kind)}")

    def _listing(self, kind: str, split: str | None = None) -> str:
        own = (fault for fault in self.found if (kind, split) in _scopes(fault))
        lines = (f"  {fault}" for fault in islice(own, FAULTS_SHOWN))
        more = self._counts[kind, split] - FAULTS_SHOWN
        return "\n".join([*lines, *([f"  and {more:,} more"] if more > 0 else [])])


def _scopes(fault: LeftOut) -> list[_Scope]:
    """Return the counts that a fault adds to. Rows of features belong to no split."""
    in_split = fault.split is not None and fault.kind != "row"
    return [(fault.kind, None), *([(fault.kind, fault.split)] if in_split else [])]
