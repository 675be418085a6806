"""Whether a run can be accepted, and the commands that a gate's result suggests."""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ragci.config.packaged import packaged_config
from ragci.config.settings import Settings
from ragci.engine.project import Project
from ragci.errors import InputError
from ragci.gate.comparable import why_incomparable, with_rule_of
from ragci.gate.decide import decide
from ragci.gate.pairing import Pairing
from ragci.gate.records import Decision
from ragci.gate.reference import Bar
from ragci.gate.target import guess_target
from ragci.model.run import Metric, Run
from ragci.stats.resampling import TOLERANCE
from ragci.stats.rule import Verdict

_MOST_UNSCORED = 0.5


def why_unacceptable(
    old: Run | None, run: Run, gated: Sequence[Metric], settings: Settings
) -> str | None:
    """A broken pipeline can't become the bar, and nor can a run that would fail against itself."""
    total, primary = len(run.results), gated[0]
    most = min(settings.gate.max_missing, _MOST_UNSCORED)
    unscored = {r.id: why for r in run.results for why in r.unscored.values()}
    failed = {id_: why for id_, why in unscored.items() if why.kind == "pipeline"}
    if old and not why_incomparable(old.info, [primary]):
        pairing = Pairing(old, run, "group")
        lost = pairing.column(primary, False).missing.items()
        failed |= {pairing.before[at].id: why for at, why in lost if why.kind == "pipeline"}
    # A branch can't make room for its own failures by raising the limit.
    before = with_rule_of(old.info, settings).gate.max_missing if old else most
    for lacking, limit in ((failed, min(most, before)), (unscored, most)):
        if len(lacking) > limit * total + TOLERANCE:
            why = next(iter(lacking.values()))
            cure = " `ragci golden anchor` finds passages that have moved." * (why.kind == "stale")
            return f"{len(lacking):,} of {total:,} questions have no score: {why.reason}.{cure}"
    scores = [r.scores[primary.name] for r in run.results if primary.name in r.scores]
    if not scores or not (any(scores) or primary.lower_is_better):
        return f"No question scores above 0 on {primary.name}."
    timed = Run(replace(run.info, job=run.info.id), run.results)
    itself = decide(timed, timed, gated, settings.gate, settings.stats, settings.seed)
    if itself.verdict in (Verdict.REGRESSION, Verdict.UNTRUSTWORTHY):
        return (
            f"The gate would not pass it even then. {' '.join(itself.reasons)} "
            "To accept another threshold too, change it in ragci.yaml first."
        )
    return None


def offering_to_accept(decision: Decision, bar: Bar) -> Decision:
    """Unless accepting is forbidden."""
    project, target, typed = bar.project, bar.target, _typed(bar.project)
    with suppress(InputError):
        if target.why_no_accepting() if target else not project.settings.gate.allow_accept:
            return decision
    update = ""
    if target:
        # The CI templates fetch the target under a name of their own.
        ref, usual = re.sub("^target/", "origin/", target.ref), guess_target(project)
        if project.settings.gate.against:
            typed.append(f"gate.against={ref}")
        elif usual and usual.base != target.base:
            typed.append(f"gate.baseline_ref={ref}")
        update = f"{shlex.join(['git', 'merge', ref])} && " * target.has_moved
    step = f'{update}{command(project, "accept", *typed)} reason="..."'
    return replace(decision, can_accept=True, next_steps=[*decision.next_steps, step])


def offering_to_record(decision: Decision, bar: Bar) -> Decision:
    """Where the pipeline is clearly better than any baseline that the branch would leave behind."""
    own = decision.baseline_change.metrics if decision.baseline_change else []
    recorded = {mean.metric: mean.after or 0 for mean in own}
    if bar.baseline is None or not any(
        abs(c.candidate - recorded.get(c.metric, c.baseline)) >= c.min_effect - TOLERANCE
        for c in decision.comparisons
        if c.verdict == Verdict.IMPROVED and c.slice is None
    ):
        return decision
    # Recording with `baseline` would void an acceptance.
    words = ("accept", f"reason={bar.acceptance.reason}") if bar.acceptance else ("baseline",)
    return replace(decision, next_steps=[command(bar.project, *words, *_typed(bar.project))])


def command(project: Project, name: str, *overrides: str) -> str:
    path = project.settings.gate.baseline
    where = [] if path == packaged_config("gate/default")["baseline"] else [f"gate.baseline={path}"]
    return shlex.join(["ragci", name, *where, *overrides])


def _typed(project: Project) -> list[str]:
    """The overrides that shaped the run."""
    typed = project.typed("adapter", "corpus", "golden", "judge", "llm", "metrics", "runner")
    return [*typed, f"gate.run={saved}"] if (saved := project.settings.gate.run) else typed
