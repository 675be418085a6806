"""Keys for `power`."""

from ragci.core.settings.base import Section


class PowerSettings(Section, frozen=True):
    pass
