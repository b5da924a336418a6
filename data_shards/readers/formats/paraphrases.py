"""Sentences that mean the same, without pictures: lists in JSON Lines, and tables of pairs."""

import logging

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import fingerprint
from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers.reading import BrokenEntryError, Reading, checked_split, shown
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.tables.columns import Row, holds_pairs
from paracap.data_shards.readers.tables.labels import Labels, choose_labels

log = logging.getLogger(__name__)

_ROLES = ("sentences", "label", "split")


class ParaphraseReader:
    takes = ("file",)

    def recognises(self, source: Source) -> bool:
        if not source.is_json:
            return holds_pairs(source.columns)
        if source.table:
            return "sentences" in source.columns and "picture" not in source.columns
        lists = [entry for entry in source.first_entries if isinstance(entry, list)]
        return any(isinstance(sentence, str) for entry in lists for sentence in entry)

    def read(self, source: Source) -> Reading:
        columns = {role: source.columns[role] for role in _ROLES if role in source.columns}
        if source.options.caption_column:
            columns["sentences"] = source.columns["caption"]
        elif source.table and not self.recognises(source):
            raise UserError(
                f"{source.name} has no pairs of sentences. Name each of their two columns with "
                "--caption-column, or leave out --format."
            )
        rule = source.options.keep_pairs
        labels = choose_labels(source.table, columns, rule, source.name)
        columns.pop("label", None)
        if labels.column is not None:
            columns["label"] = [labels.column]
        elif holds_pairs(columns) and not rule:
            log.warning(
                f"{source.name} has no column of labels, so all pairs count as paraphrases."
            )
        found = Reading(text_only=True)
        for place, row in source.rows(found, columns):
            try:
                _add_set(found, row, labels, place)
            except BrokenEntryError as error:
                found.leave_out("caption", place, error.reason)
        if found.not_paraphrases:
            why = f"do not fit --keep-pairs {rule}" if rule else "are labelled 0"
            log.info(
                f"{source.name}: {found.not_paraphrases:,} pair(s) {why}, so they are no "
                f"paraphrases. {len(found.images):,} are kept."
            )
        return found


def _add_set(found: Reading, row: Row, labels: Labels, place: str) -> None:
    is_kept = labels.is_kept(row["label"][0]) if "label" in row else True
    if is_kept is None:
        reason = f"the label is {shown(row['label'][0])}, and must be {labels.wanted}"
        raise BrokenEntryError(place, reason)
    if not is_kept:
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
