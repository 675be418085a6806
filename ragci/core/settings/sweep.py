"""Keys for sweeps."""

from typing import Annotated, Any

from ragci.core.settings.base import Section, about


class SweepSettings(Section, frozen=True):
    space: Annotated[dict[str, Any], about("The values to try, by key.")]
