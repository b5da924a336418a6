"""What an update changes, for its report."""

from dataclasses import dataclass, field

_WORDS = {
    "added": "added",
    "removed": "removed",
    "recaptioned": "with changed captions",
    "replaced": "with a changed picture",
    "renamed": "renamed",
    "moved": "moved to another split",
}


@dataclass
class Changes:
    # The names of the images that each kind of change applies to.
    images: dict[str, list[str]] = field(default_factory=lambda: {kind: [] for kind in _WORDS})
    extracted: int = 0  # Pictures, or rows of given features, that no shard holds yet.
    alters_data: bool = False  # A repair does not.

    def counts(self) -> dict[str, int]:
        counts = {kind: len(names) for kind, names in self.images.items()}
        return counts | {"extracted": self.extracted}

    def __str__(self) -> str:
        parts = [
            f"{len(names):,} {_WORDS[kind]} ({'such as ' * (len(names) > 1)}{names[0]})"
            for kind, names in self.images.items()
            if names
        ]
        return "; ".join(parts) or ("a damaged shard's captions" if self.alters_data else "none")
