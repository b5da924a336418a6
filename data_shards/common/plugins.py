"""Tables of tasks, decoders, readers and extractors, which installed packages can add to."""

import logging
from collections.abc import Callable, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, TypeVar

from paracap.data_shards.common.errors import UserError, suggest

log = logging.getLogger(__name__)

T = TypeVar("T")


class Registry(Generic[T]):
    """Paracap's own entries of one kind, and then those of the entry point group `paracap.KINDs`.

    A plug-in is imported only when it is needed, so a broken one harms no other command.
    """

    def __init__(
        self, kind: str, built_in: Mapping[str, T], check: Callable[[str, T], None] | None = None
    ) -> None:
        """`check` gets each plug-in's name and entry, and raises an error if it is unusable."""
        self._kind, self.built_in, self._check = kind, built_in, check

    @cached_property
    def _plugins(self) -> dict[str, EntryPoint]:
        plugins: dict[str, EntryPoint] = {}
        for point in sorted(entry_points(group=f"paracap.{self._kind}s")):
            if point.name in self.built_in or point.name in plugins:
                log.warning(f"{self._describe(point)} is ignored, since that name is taken.")
            else:
                plugins[point.name] = point
        return plugins

    def names(self) -> list[str]:
        """Return the name of every entry, without importing a plug-in."""
        return [*self.built_in, *self._plugins]

    def load(self, name: str) -> T:
        """Return one entry. A plug-in that fails to load is an error."""
        if name in self.built_in:
            return self.built_in[name]
        if name not in self._plugins:
            raise UserError(
                f"There is no {self._kind} '{name}'. {suggest(name, self.names())} If it comes "
                "from a plug-in, install that package."
            )
        try:
            entry = self._plugins[name].load()
            if self._check:
                self._check(name, entry)
        except (Exception, SystemExit) as error:  # Another package's import may raise anything.
            raise UserError(
                f"{self._describe(self._plugins[name])} fails to load ({type(error).__name__}: "
                f"{error}). Mend or uninstall that package."
            ) from None
        return entry

    @cached_property
    def usable(self) -> dict[str, T]:
        """Every entry that loads. A warning names each plug-in that does not."""
        entries = {}
        for name in self.names():
            try:
                entries[name] = self.load(name)
            except UserError as error:
                log.warning(str(error))
        return entries

    def _describe(self, point: EntryPoint) -> str:
        package = f" of the package {point.dist.name}" if point.dist else ""
        return f"The {self._kind} plug-in '{point.name}'{package}"
