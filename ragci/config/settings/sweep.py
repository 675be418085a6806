"""Keys for sweeps."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from ragci.config.settings.base import Count, Section, Text, about


class SweepSettings(Section, frozen=True):
    space: Annotated[dict[str, Any], about("The values to try, by key.")]
    policy: Annotated[
        Literal["guarded", "classic", "grid"],
        about("`guarded` cuts on evidence, `classic` keeps the best 1/eta, `grid` cuts nothing."),
    ]
    eta: Annotated[
        Annotated[int, Meta(ge=2)], about("By how much `classic` cuts and its rungs grow.")
    ]
    first_rung: Annotated[Count, about("Questions that every configuration is asked.")]
    budget: Annotated[Count | None, about("The most questions to put to the pipeline, in all.")]
    holdout: Annotated[
        Annotated[float, Meta(ge=0, lt=1)],
        about("The share of questions kept to confirm the winner."),
    ]
    extrapolate_to: Annotated[
        Count | None, about("Project the winner's score to a corpus of this many documents.")
    ]
    independent_indexes: Annotated[
        bool | None,
        about(
            "Building one index leaves the others intact, so they can be kept and built in "
            "parallel. `null` reads the adapter's attribute of this name."
        ),
    ]
    order: Annotated[
        Literal["auto", "rungs", "indexes"],
        about(
            "`indexes` finishes with each index before the next; `auto` does if builds are slow."
        ),
    ]
    cache_indexes: Annotated[Count, about("The most indexes that a process keeps.")]
    cache_gb: Annotated[
        Annotated[float, Meta(gt=0)],
        about("A process that has used this much memory keeps no more indexes than it has."),
    ]
    resume: Annotated[bool, about("Reuse the finished work of an interrupted sweep.")]
    out: Annotated[Text, about("Where the result is saved.")]
    winner_out: Annotated[Text, about("Where the winner is saved, as an experiment file.")]
