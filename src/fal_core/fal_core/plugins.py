"""Lookup by name among built-in implementations and those that other packages register as entry points."""

import pkgutil
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Generic, TypeVar

from fal_core.errors import InputError

ItemT = TypeVar("ItemT")


class Registry(Generic[ItemT]):
    """Maps names to `builtins` first, and then to the entry points in `group`.

    A built-in given as "module:name" is imported on first use. `kind` names the items in error messages.
    `validate_plugin` receives each loaded entry point, and raises to reject it.
    """

    def __init__(
        self,
        kind: str,
        group: str,
        builtins: Mapping[str, ItemT | str],
        validate_plugin: Callable[[ItemT], None] = lambda plugin: None,
    ) -> None:
        self._kind, self._group, self._builtins = kind, group, builtins
        self._validate_plugin = validate_plugin

    def list_names(self) -> list[str]:
        """Return the built-in names in their declared order, followed by the sorted plugin names."""
        return list(dict.fromkeys([*self._builtins, *sorted(entry_points(group=self._group).names)]))

    def __getitem__(self, name: str) -> ItemT:
        if name in self._builtins:
            item = self._builtins[name]
            return pkgutil.resolve_name(item) if isinstance(item, str) else item
        for entry in entry_points(group=self._group, name=name):
            try:
                self._validate_plugin(plugin := entry.load())
                return plugin
            except Exception as error:  # a plugin can raise any exception on import
                raise InputError(
                    f"the {self._kind} {name!r} ({entry.value}) does not load: {error}"
                ) from error
        raise InputError(f"there is no {self._kind} {name!r}; choose from {', '.join(self.list_names())}")
