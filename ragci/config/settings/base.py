"""Building blocks of the config's types. `schemas/config.schema.json` is generated from them."""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta

Node: TypeAlias = Annotated[dict[str, Any], Meta(extra_json_schema={"$ref": "#/$defs/Component"})]
"""A component's config: `_target_` names a class, and the other keys are its arguments."""

Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[float, Meta(gt=0)]


class Role(Enum):
    """What the gate does when a key differs from the baseline's. It goes in the key's `Annotated`.

    A key with none has its section's, and a section with none is `MEASURE`.
    """

    MEASURE = auto()
    """It changes what the scores mean, so the runs can't be compared."""
    DOCUMENTS = auto()
    """The same, unless the corpus comes out the same."""
    PIPELINE = auto()
    """It is part of what is being tested, and is listed as a change."""
    RULE = auto()
    """It shapes the verdict, so `gate.baseline_ref` takes it from the target branch."""
    STRICT = auto()
    """The same, but a branch may leave the default, which is the lenient value."""
    FREE = auto()
    """It has no bearing on the verdict."""


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Config keys. They have no defaults here: those are written once, in `conf/`."""


class Component(Section, frozen=True, tag_field="_target_"):
    """The keys of one packaged component: `class Keys(Component, tag="its.dotted.Class")`.

    A node with that `_target_` is validated against them, in whatever group it stands.
    """


def about(description: str) -> Meta:
    """The text that the schema and `docs/configuration.md` show for a key."""
    return Meta(description=description)


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of a nested config, with its dotted key."""
    for name, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
