"""Keys for `power`."""

from typing import Annotated

from msgspec import Meta

from ragci.core.settings.base import Count, Section, Share, about


class PowerSettings(Section, frozen=True):
    drop: Annotated[
        Annotated[float, Meta(gt=0, le=1)], about("The true drop that you want to catch.")
    ]
    rate: Annotated[
        Annotated[float, Meta(ge=0.5, le=0.99)], about("How often a drop must be blocked.")
    ]
    questions: Annotated[
        Annotated[Count, Meta(le=10_000_000)] | None,
        about("Plan for this many questions; `null` counts the golden set's."),
    ]
    churn: Annotated[
        Share | None,
        about("The share of questions whose gains and losses cancel. `null`: from runs, or 0.1."),
    ]
    correlation: Annotated[
        Share | None,
        about("How often a group's questions change as one. `null`: from runs, or 0.3."),
    ]
