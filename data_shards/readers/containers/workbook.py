"""The sheets of an Excel or OpenDocument workbook, each as a source that holds a table."""

import csv
import io
import logging
import shlex
from typing import Any

from paracap.data_shards.common.archives import ZIP_MARKS
from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.common.input_files import read_file
from paracap.data_shards.readers.source import Source
from paracap.data_shards.readers.splits import split_in_name
from paracap.data_shards.readers.tables.columns import holds_captions, holds_pairs, lists_pictures

log = logging.getLogger(__name__)

WORKBOOK_MARKS = (*ZIP_MARKS, b"\xd0\xcf\x11\xe0")  # The second kind is the older .xls.


class SheetSource(Source):
    """Its text is the sheet as CSV, so that all that holds for other tables holds for it."""

    json, is_json, is_sheet = None, False, True

    def __init__(self, workbook: Source, sheet: Any, merged: list[Any]) -> None:
        super().__init__(workbook.path, options=workbook.options)
        self.sheet, self.name = sheet.name, f"{workbook.path}, sheet {sheet.name!r}"
        rows, (top, left) = sheet.to_python(), sheet.start or (0, 0)
        # A picture's name is often merged over the rows of its captions.
        for (first, column), (last, _) in merged:
            if first >= top and rows and 0 <= column - left < len(rows[0]):
                for row in rows[first - top + 1 : last - top + 1]:
                    row[column - left] = rows[first - top][column - left]
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerows([*([[]] * top), *(list(map(_as_text, row)) for row in rows)])
        self.text = text.getvalue().replace("\r\n", "\n")


def _as_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def sheets_of(workbook: Source) -> list[Source]:
    """Return the sheet that --sheet names, the only one with captions, or one for each split."""
    sheets = _load(workbook)
    if len(sheets) == 1:
        return [*sheets]
    tables = [sheet for sheet in sheets if _is_usable(sheet)]
    if len(tables) != 1 and not (tables and all(split_in_name(one.sheet) for one in tables)):
        choices = " or ".join(f"--sheet {shlex.quote(one.sheet)}" for one in tables or sheets)
        raise UserError(
            f"{workbook.path} has {len(tables or sheets)} sheets, and it is unclear which holds "
            f"the captions. Give {choices}."
        )
    for sheet in sheets:
        if sheet not in tables:
            log.warning(f"{sheet.name} has no known columns, and is not used. --sheet chooses one.")
        elif len(tables) > 1:
            sheet.split = split_in_name(sheet.sheet)
    return [*tables]


def _is_usable(sheet: Source) -> bool:
    try:
        columns = sheet.columns
    except UserError:  # It lacks the columns that the flags name.
        return False
    return holds_captions(columns) or holds_pairs(columns) or lists_pictures(sheet.header)


def _load(workbook: Source) -> list[SheetSource]:
    from python_calamine import CalamineError, CalamineWorkbook

    path, wanted = workbook.path, workbook.options.sheet
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(read_file(path)))
        if wanted and wanted not in book.sheet_names:
            raise UserError(f"{path} has no sheet '{wanted}'. {suggest(wanted, book.sheet_names)}")
        sheets = [_open_sheet(book, name) for name in ([wanted] if wanted else book.sheet_names)]
        filled = [
            SheetSource(workbook, sheet, merged)
            for sheet, merged in sheets
            if sheet.start is not None
        ]
    except CalamineError as error:
        raise UserError(
            f"{path} is damaged, has a password, or is no workbook ({error}). Save it as .xlsx "
            "without a password, or as CSV."
        ) from None
    if not filled:
        raise UserError(f"{path} has only empty sheets. Check that it is the right file.")
    return filled


def _open_sheet(book: Any, name: str) -> tuple[Any, list[Any]]:
    """Return the sheet, and the corners of its merged cells."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument.
        return book.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges or []
