"""Sentences that mean the same, without pictures: lists in JSON Lines, and tables of pairs."""

import logging

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers.reading import BrokenEntryError, Reading, checked_split, shown
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.tables.columns import Row, holds_pairs, read_label

log = logging.getLogger(__name__)


class ParaphraseReader:
    takes = ("file",)

    def recognises(self, source: Source) -> bool:
        if not source.is_json:
            return holds_pairs(source.columns)
        if source.columns:
            return "sentences" in source.columns and "picture" not in source.columns
        lists = [entry for entry in source.first_entries if isinstance(entry, list)]
        return any(isinstance(sentence, str) for entry in lists for sentence in entry)

    def read(self, source: Source) -> Reading:
        if source.columns and not self.recognises(source):
            raise UserError(
                f"{source.path} has no pairs of sentences. Name their columns sentence1 and "
                "sentence2, or leave out --format."
            )
        found = Reading(text_only=True)
        for place, row in source.rows(found):
            try:
                _add_set(found, row, place)
            except BrokenEntryError as error:
                found.leave_out("caption", place, error.reason)
        if found.not_paraphrases:
            log.info(
                f"{source.path}: {found.not_paraphrases:,} pair(s) are labelled 0, so they are no "
                f"paraphrases. {len(found.images):,} are kept."
            )
        return found


def _add_set(found: Reading, row: Row, place: str) -> None:
    label = read_label(row["label"][0]) if "label" in row else True
    if label is None:
        raise BrokenEntryError(place, f"the label is {shown(row['label'][0])}, and must be 0 or 1")
    if not label:
        found.not_paraphrases += 1
        return
    group = CaptionedImage("", "", split=checked_split(row.get("split", [None])[0], place))
    for cell in row.get("sentences", []):
        for sentence in cell if isinstance(cell, list) else [cell]:
            found.add_caption(group, sentence, place)
    if len(group.captions) < 2:
        raise BrokenEntryError(place, "a set of paraphrases needs two sentences")
    group.id = fingerprint(sorted(group.captions))
    found.images.append(group)
