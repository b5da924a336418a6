"""What a user can say about caption files where their content leaves a doubt."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the flag of the same name. A column is a name, a JSON path or a number."""

    format: str | None = None
    image_column: str | None = None
    caption_column: tuple[str, ...] = ()
    split_column: str | None = None
    id_column: str | None = None
    sheet: str | None = None
    keep_pairs: str | None = None
    caption_extension: str | None = None
    caption_lines: str | None = None  # "separate" or "joined"

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """The columns that are named, by their roles."""
        single = {"picture": self.image_column, "split": self.split_column, "id": self.id_column}
        named: dict[str, tuple[str, ...]] = {role: (n,) for role, n in single.items() if n}
        return named | ({"caption": self.caption_column} if self.caption_column else {})


NO_OPTIONS = ReadOptions()
COLUMN_FLAGS = {
    "picture": "--image-column",
    "caption": "--caption-column",
    "split": "--split-column",
    "id": "--id-column",
}
