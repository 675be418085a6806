"""Keys for reports and `diff`."""

from ragci.core.settings.base import Section


class DiffSettings(Section, frozen=True):
    pass
