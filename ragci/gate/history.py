"""`ragci history`: reads every recording of the baseline out of git."""

from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.recordings import baseline_text
from ragci.engine.scoring import summarise
from ragci.errors import InputError
from ragci.gate.target import ACCEPTANCE, acceptance_path, baseline_digest, same_baseline
from ragci.io import git
from ragci.metrics.catalog import full_name
from ragci.model.baseline_file import parse_baseline
from ragci.model.run import Estimate, Run
from ragci.record import Record, fingerprint
from ragci.report.outcome import Outcome
from ragci.report.view import Block, Chart, Paragraph, Point, Series, Table, View
from ragci.text.wording import aside, count, interval, number, shortened, some


class RecordedBaseline(Record, frozen=True, kw_only=True):
    commit: str
    date: str
    subject: str
    reason: str | None
    """None where it was recorded with no acceptance."""
    primary: str
    questions: int
    metrics: dict[str, Estimate]
    is_origin: bool
    """Slow decay is measured from it."""
    golden_changed: bool = False
    redefined: list[str] = []
    """Metrics that mean something else than in the recording before."""
    primary_changed: bool = False
    gated: list[str] = []
    """The primary first."""
    changes: dict[str, float] = {}
    """Each metric's change since the recording before, on the questions that both scored."""
    lower_is_better: list[str] = []


class History(Record, frozen=True):
    """The result of `ragci history`."""

    baselines: list[RecordedBaseline]
    """The newest first."""
    warnings: list[str]


def read_history(project: Project) -> History:
    root, name = project.root, project.settings.gate.baseline
    if git.commit_of(root, "HEAD") is None:
        why = git.problem(root) or "There are no commits here."
        raise InputError(f"`ragci history` reads {name} from git. {why}")
    reasons, warnings = _reasons(project), []
    entries: list[RecordedBaseline] = []
    last: tuple[str | None, Run] | None = None
    for change in reversed([*git.changes_of(root, name)]):
        try:
            text = git.file_at(root, change.commit, change.path)
        except git.GitError as error:
            warnings.append(f"Left out {change.commit[:8]}: {error}")
            continue
        # A commit may delete the file, or only move it or lay it out anew.
        if text is None or (digest := baseline_digest(text)) == (last and last[0]):
            continue
        try:
            run = parse_baseline(text, f"{change.path} in {change.commit[:8]}")
        except InputError as error:
            warnings.append(f"Left out: {str(error).partition('. ')[0]}.")
            continue
        overall = Run(run.info, [replace(result, strata={}) for result in run.results])
        cluster = run.info.config.get("stats", {}).get("cluster", project.settings.stats.cluster)
        entry = RecordedBaseline(
            commit=change.commit,
            date=change.date,
            subject=change.subject,
            reason=reasons.get(digest),
            primary=run.info.primary,
            questions=len(run.results),
            metrics=summarise(overall, cluster, 1).metrics,
            is_origin=run.info.first.run_id == run.info.id,
            gated=_gated(run),
            lower_is_better=[metric.name for metric in run.info.metrics if metric.lower_is_better],
        )
        entries.append(_with_changes(entry, last[1], run) if last else entry)
        last = digest, run
    if not same_baseline(baseline_text(project), git.file_at(root, "HEAD", name)):
        warnings.append(f"{name} has changes that are not committed, and so are not shown.")
    if git.is_shallow(root):
        warnings.append("This clone is shallow. `git fetch --unshallow` gets the older recordings.")
    return History(entries[::-1], warnings)


def _reasons(project: Project) -> dict[str | None, str]:
    """By the digest of the accepted baseline. A reason that was reworded counts as it is now."""
    reasons: dict[str | None, str] = {}
    for change in git.changes_of(project.root, acceptance_path(project.settings.gate.baseline)):
        with suppress(InputError):
            text = git.file_at(project.root, change.commit, change.path) or ""
            acceptance = ACCEPTANCE.decode(text, change.path)
            reasons.setdefault(acceptance.baseline, acceptance.reason)
    return reasons


def _gated(run: Run) -> list[str]:
    primary, known = run.info.primary, [metric.name for metric in run.info.metrics]
    named = run.info.config.get("gate", {}).get("metrics", [])
    return list(dict.fromkeys([primary, *(full_name(name, primary, known) for name in named)]))


def _with_changes(entry: RecordedBaseline, before: Run, run: Run) -> RecordedBaseline:
    was = {metric.name: metric.definition for metric in before.info.metrics}
    labels = [name for name in run.info.labels if name in before.info.labels]
    old, new = (
        fingerprint(sorted((r.id, r.key, [r.digests.get(n) for n in labels]) for r in side.results))
        for side in (before, run)
    )
    earlier = {(result.id, result.key): result.scores for result in before.results}
    pairs = [(earlier.get((result.id, result.key), {}), result.scores) for result in run.results]
    changes = {
        name: fmean(deltas)
        for name in (m.name for m in run.info.metrics if was.get(m.name) == m.definition)
        if (deltas := [b[name] - a[name] for a, b in pairs if name in a and name in b])
    }
    return replace(
        entry,
        changes=changes,
        golden_changed=old != new,
        redefined=[
            m.name for m in run.info.metrics if was.get(m.name, m.definition) != m.definition
        ],
        primary_changed=before.info.primary != run.info.primary,
    )


_TEXT_CHARS, _SHOWN = 200, 6


def history_view(history: History) -> View:
    warnings: list[Block] = [Paragraph(text, "warning") for text in history.warnings]
    if not (entries := history.baselines):
        advice = Paragraph("Record one with `ragci baseline`, and commit it.")
        return View("No commit holds a baseline", "plain", [advice, *warnings])
    gated = list(dict.fromkeys(name for entry in entries for name in entry.gated))
    charts = [_trend(name, entries[::-1]) for name in dict.fromkeys([*gated, *entries[0].metrics])]
    rows = [_row(len(entries) - at, entry, gated) for at, entry in enumerate(entries)]
    table = Table(
        "", ["recording", "reason", "date", "questions", *gated], rows, (3,), short=_SHOWN
    )
    legend = Paragraph(
        "Each mean has its 95% interval, and its change since the recording before, on the "
        "questions that both scored.",
        detail=True,
    )
    title = f"{count(len(entries), 'recorded baseline')}."
    if (now := entries[0].metrics.get(entries[0].primary)) and now.mean is not None:
        title += f" The latest has {entries[0].primary} at {number(now.mean)}."
    blocks = [*_largest_losses(entries, gated), *warnings, *charts[: len(gated)], table, legend]
    return View(title, "plain", [*blocks, *charts[len(gated) :]])


def _largest_losses(entries: Sequence[RecordedBaseline], gated: Sequence[str]) -> list[Block]:
    """The two ends of a history can hide a fall that was later made up for."""
    blocks: list[Block] = []
    for name in gated:
        sign = 1 if any(name in entry.lower_is_better for entry in entries) else -1
        losses = [entry for entry in entries if round(sign * entry.changes.get(name, 0), 3) > 0]
        if losses:
            worst = max(losses, key=lambda entry: abs(entry.changes[name]))
            size = abs(worst.changes[name])
            text = (
                f"{name} got worse in {count(len(losses), 'recording')}, at most by "
                f"{number(size) if sign > 0 else f'{100 * size:.1f} points'}, in {worst.commit[:8]}"
            )
            blocks.append(Paragraph(text + ("." if worst.reason is None else " (accepted).")))
    return blocks


def _row(place: int, entry: RecordedBaseline, gated: Sequence[str]) -> list[str]:
    why = entry.subject if entry.reason is None else f"Accepted: {entry.reason}"
    changes = _changes(entry, entry.redefined)
    if entry.is_origin and entry.reason is None and place > 1:
        changes.append("new origin")
    return [
        f"{place}. {entry.commit[:8]}",
        shortened(why, _TEXT_CHARS) + aside("; ".join(changes)),
        entry.date[:10],
        f"{entry.questions:,}",
        *(_cell(entry, name) for name in gated),
    ]


def _cell(entry: RecordedBaseline, name: str) -> str:
    if (estimate := entry.metrics.get(name)) is None:
        return ""
    text = f"{number(estimate.mean)} {interval(estimate.ci_low, estimate.ci_high)}"
    change = entry.changes.get(name)
    return f"{text} ({number(change, signed=True)})" if change else text


def _changes(entry: RecordedBaseline, redefined: Sequence[str]) -> list[str]:
    return [
        *(["golden set changed"] if entry.golden_changed else []),
        *([f"metric changed: {some(redefined, 2)}"] if redefined else []),
        *([f"primary metric changed to {entry.primary}"] if entry.primary_changed else []),
    ]


def _trend(name: str, entries: Sequence[RecordedBaseline]) -> Chart:
    points = [
        Point(at, estimate.mean, estimate.ci_low, estimate.ci_high, entry.commit[:8])
        for at, entry in enumerate(entries, 1)
        if (estimate := entry.metrics.get(name)) and estimate.mean is not None
    ]
    marks = [
        (at - 0.5, "; ".join(changes))
        for at, entry in enumerate(entries, 1)
        if (changes := _changes(entry, [name] if name in entry.redefined else []))
    ]
    series = [Series(name, points, joined=True)]
    return Chart(
        name, "recording, oldest first", "mean, with its 95% interval", series, marks=marks
    )


OUTPUT = History


def execute(project: Project) -> Outcome:
    history = read_history(project)
    return Outcome(history, history_view(history))
