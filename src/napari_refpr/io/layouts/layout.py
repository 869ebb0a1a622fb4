"""The description of one saved class."""

from dataclasses import dataclass, field
from typing import Any

type Node = dict[str, Any]
"""A saved object: ``{"type": name, key: child, ...}``. An array is ``{"array": name}``, a dict ``{"value": ...}``."""


@dataclass(frozen=True)
class Layout:
    """The saved keys of one class."""

    data_class: type
    keys: str
    """Separated by spaces, in the order of storage. The first array is the one that other programs display."""
    attributes: dict[str, str] = field(default_factory=dict)
    """The attribute of each key that has a different name. The last part of a dotted path is a constructor keyword."""

    def get_attribute_paths(self) -> dict[str, str]:
        """Return the attribute of every key."""
        return {key: self.attributes.get(key, key) for key in self.keys.split()}
