"""Whether two runs' scores may be compared at all. Known before any question runs."""

from collections.abc import Sequence

from ragci.core.runs import RunInfo
from ragci.core.scores import Metric


def why_incomparable(baseline: RunInfo, gated: Sequence[Metric]) -> list[str]:
    recorded = {metric.name: metric for metric in baseline.metrics}
    reasons = []
    for metric in gated:
        old = recorded.get(metric.name)
        if old is None:
            reasons.append(f"The baseline has no {metric.name}; its primary is {baseline.primary}.")
        elif old.definition != metric.definition:
            what = f"version of the judge {metric.judge}" if metric.judge else "definition"
            reasons.append(
                f"The baseline's {metric.name} comes from another {what} "
                f"({old.definition}, now {metric.definition})."
            )
    return reasons
