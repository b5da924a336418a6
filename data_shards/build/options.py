"""How shards are made, beyond the choice of their input."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from paracap.data_shards.build.changes import Changes
from paracap.data_shards.build.plan import Part


@dataclass(frozen=True)
class ShardOptions:
    shard_size: int = 500
    max_left_out: float = 0.05  # The share of pictures, of captions and of rows that may be bad.
    part: Part = field(default_factory=Part)
    processes: int = 1
    gpus: Sequence[str] = ()  # Dealt out to the processes, if there are several.
    allow_removal: bool = False  # Whether an update may drop missing pictures, or most of all.
    # It is shown the changes to a finished folder before any is made, and may raise an error.
    review: Callable[[Changes], None] = lambda changes: None
