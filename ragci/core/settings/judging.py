"""Keys for models, judges and their calibration."""

from ragci.core.settings.base import Section


class CalibrateSettings(Section, frozen=True):
    pass


class CompareSettings(Section, frozen=True):
    pass


class LogSettings(Section, frozen=True):
    pass
