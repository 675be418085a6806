"""The composed config, typed."""

from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from msgspec import Meta

from ragci.config.settings.base import Node, Role, Section, Text, about
from ragci.config.settings.golden import CorpusSettings, GoldenSettings
from ragci.config.settings.judging import CalibrateSettings, CompareSettings, LogSettings
from ragci.config.settings.reports import BlameSettings, DiffSettings, InitSettings, ReviewSettings
from ragci.config.settings.scoring import (
    GateSettings,
    MetricsSettings,
    PowerSettings,
    RunnerSettings,
    StatsSettings,
)
from ragci.config.settings.sweep import SweepSettings


class Settings(Section, frozen=True):
    adapter: Annotated[Node, about("The pipeline."), Role.PIPELINE]
    golden: Annotated[GoldenSettings, Role.FREE]
    corpus: CorpusSettings
    metrics: MetricsSettings
    stats: Annotated[StatsSettings, Role.RULE]
    gate: Annotated[GateSettings, Role.RULE]
    runner: Annotated[RunnerSettings, Role.FREE]
    sweep: Annotated[SweepSettings, Role.FREE]
    llm: Annotated[Node, about("The model behind judges and `golden gen`."), Role.FREE]
    judge: Annotated[dict[str, dict[str, Any]], about("The judges, by name."), Role.FREE]
    calibrate: Annotated[CalibrateSettings, Role.FREE]
    review: Annotated[ReviewSettings, Role.FREE]
    compare: Annotated[CompareSettings, Role.FREE]
    log: Annotated[LogSettings, Role.FREE]
    report: Annotated[dict[str, Node], about("The reports to write, by name."), Role.FREE]
    diff: Annotated[DiffSettings, Role.FREE]
    blame: Annotated[BlameSettings, Role.FREE]
    power: Annotated[PowerSettings, Role.FREE]
    init: Annotated[InitSettings, Role.FREE]
    seed: Annotated[
        Annotated[int, Meta(ge=0)], about("Seeds all sampling and resampling."), Role.RULE
    ]
    format: Annotated[Literal["text", "json"], about("What stdout gets."), Role.FREE]
    dry_run: Annotated[bool, about("Say what the command would do and cost, and stop."), Role.FREE]
    reason: Annotated[str | None, about("Why `ragci accept` moves the bar."), Role.FREE]
    config_dir: Annotated[
        Text | None, about("A folder of your own config groups, such as `experiment/`."), Role.FREE
    ]


_hints = cache(get_type_hints)


@cache
def role_of(key: str) -> Role:
    """The role of a dotted key. One that this version doesn't have is `FREE`."""
    kind: Any = Settings
    role = Role.MEASURE
    for name in key.split("."):
        if not (isinstance(kind, type) and issubclass(kind, Section)):
            break
        if (hint := _hints(kind, include_extras=True).get(name)) is None:
            return Role.FREE
        kind, *marks = get_args(hint) if get_origin(hint) is Annotated else [hint]
        role = next((mark for mark in marks if isinstance(mark, Role)), role)
    return role
