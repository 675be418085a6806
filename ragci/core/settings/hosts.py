"""Keys for GitLab and GitHub."""

from ragci.core.settings.base import Section


class InitSettings(Section, frozen=True):
    pass
