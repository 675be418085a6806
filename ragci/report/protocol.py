"""What a component of the `report` group is."""

from typing import Protocol

from ragci.report.view import View


class Report(Protocol):
    def publish(self, view: View) -> None:
        """Write the view to a file, or send it where the config says."""
