"""`ragci history`: reads every recording of the baseline out of git."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from statistics import fmean

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.recordings import baseline_text
from ragci.engine.scoring import summarise
from ragci.errors import InputError
from ragci.gate.comparable import answer_guards, is_comparable
from ragci.gate.target import ACCEPTANCE, acceptance_path, baseline_digest, same_baseline
from ragci.io import git
from ragci.metrics.catalog import full_name
from ragci.model.baseline_file import parse_baseline
from ragci.model.run import Estimate, Run
from ragci.record import Record
from ragci.report.outcome import Outcome
from ragci.report.view import Block, Chart, Paragraph, Point, Series, Table, View
from ragci.text.wording import aside, count, interval, number, shortened, some

_LEGEND = (
    "Each mean has its 95% interval, and its change since the recording before, on the questions "
    "that both scored."
)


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
    golden_changed: bool
    redefined: list[str]
    """Metrics that mean something else than in the recording before."""
    primary_changed: bool
    gated: list[str]
    """The primary first."""
    changes: dict[str, float]
    """Each metric's change since the recording before, on the questions that both scored."""
    lower_is_better: list[str]


class History(Record, frozen=True):
    """The result of `ragci history`."""

    baselines: list[RecordedBaseline]
    """The newest first."""
    warnings: list[str]


OUTPUT = History


def execute(project: Project) -> Outcome:
    root, name = project.root, project.settings.gate.baseline
    if git.commit_of(root, "HEAD") is None:
        why = git.problem(root) or "There are no commits here."
        raise InputError(f"`ragci history` reads {name} from git. {why}")
    reasons = _reasons(project)
    entries: list[RecordedBaseline] = []
    warnings: list[str] = []
    last_digest, last_run = None, None
    for commit in reversed([*git.changes_of(root, name)]):
        try:
            text = git.file_at(root, commit.commit, commit.path)
            # A commit may delete the file, or only move it or lay it out anew.
            if text is None or (digest := baseline_digest(text)) == last_digest:
                continue
            run = parse_baseline(text, commit.path)
        except (InputError, git.GitError) as error:
            warnings.append(f"Left out {commit.commit[:8]}: {str(error).partition('. ')[0]}.")
            continue
        entries.append(_described(project, commit, reasons.get(digest), last_run, run))
        last_digest, last_run = digest, run
    if not same_baseline(baseline_text(project), git.file_at(root, "HEAD", name)):
        warnings.append(f"{name} has changes that are not committed, and so are not shown.")
    if git.is_shallow(root):
        warnings.append("This clone is shallow. `git fetch --unshallow` gets the older recordings.")
    return Outcome(History(entries[::-1], warnings), _view(entries, warnings))


def _reasons(project: Project) -> dict[str | None, str]:
    """By the digest of the accepted baseline. A reason that was reworded counts as it is now."""
    reasons: dict[str | None, str] = {}
    for change in git.changes_of(project.root, acceptance_path(project.settings.gate.baseline)):
        with suppress(InputError):
            text = git.file_at(project.root, change.commit, change.path) or ""
            acceptance = ACCEPTANCE.decode(text, change.path)
            reasons.setdefault(acceptance.baseline, acceptance.reason)
    return reasons


def _described(
    project: Project, commit: git.FileCommit, reason: str | None, before: Run | None, run: Run
) -> RecordedBaseline:
    info, earlier = run.info, before or run
    was = {metric.name: metric.definition for metric in earlier.info.metrics}
    overall = Run(info, [replace(result, strata={}) for result in run.results])
    cluster = info.config.get("stats", {}).get("cluster", project.settings.stats.cluster)
    means = summarise(overall, cluster, 1).metrics
    gated = [info.primary, *info.config.get("gate", {}).get("metrics", []), *answer_guards(info)]
    return RecordedBaseline(
        commit=commit.commit,
        date=commit.date,
        subject=commit.subject,
        reason=reason,
        primary=info.primary,
        questions=len(run.results),
        metrics=means,
        is_origin=info.first.run_id == info.id,
        golden_changed=_questions(earlier, run) != _questions(run, earlier),
        redefined=[m.name for m in info.metrics if was.get(m.name, m.definition) != m.definition],
        primary_changed=earlier.info.primary != info.primary,
        gated=list(dict.fromkeys(full_name(name, info.primary, means) for name in gated)),
        changes=_changes(before, run) if before else {},
        lower_is_better=[metric.name for metric in info.metrics if metric.lower_is_better],
    )


def _questions(run: Run, other: Run) -> dict[str, object]:
    """The run's questions by id, with those of their labels that both runs keep digests of."""
    labels = sorted({*run.info.labels} & {*other.info.labels})
    return {r.id: (r.key, [r.digests.get(label) for label in labels]) for r in run.results}


def _changes(before: Run, run: Run) -> dict[str, float]:
    earlier = {(result.id, result.key): result.scores for result in before.results}
    pairs = [(earlier.get((result.id, result.key), {}), result.scores) for result in run.results]
    changes = {}
    for metric in run.info.metrics:
        name = metric.name
        deltas = [new[name] - old[name] for old, new in pairs if name in old and name in new]
        if deltas and is_comparable(before.info, metric):
            changes[name] = fmean(deltas)
    return changes


def _view(entries: Sequence[RecordedBaseline], warnings: Sequence[str]) -> View:
    """`entries` are the oldest first."""
    blocks: list[Block] = [Paragraph(text, "warning") for text in warnings]
    if not entries:
        advice = Paragraph("Record one with `ragci baseline`, and commit it.")
        return View("No commit holds a baseline", "plain", [advice, *blocks])
    latest = entries[-1]
    title = f"{count(len(entries), 'recorded baseline')}."
    if (mean := latest.metrics[latest.primary].mean) is not None:
        title += f" The latest has {latest.primary} at {number(mean)}."
    gated = list(dict.fromkeys(name for entry in reversed(entries) for name in entry.gated))
    rows = [_row(at, entry, gated) for at, entry in enumerate(entries, 1)][::-1]
    blocks = [*_largest_losses(entries, gated), *blocks, *(_trend(name, entries) for name in gated)]
    columns = ["recording", "reason", "date", "questions", *gated]
    blocks.append(Table("", columns, rows, numeric=(3,), short=6))
    blocks.append(Paragraph(_LEGEND, detail=True))
    blocks += [_trend(name, entries) for name in latest.metrics if name not in gated]
    return View(title, "plain", blocks)


def _largest_losses(entries: Sequence[RecordedBaseline], gated: Sequence[str]) -> Iterator[Block]:
    """The two ends of a history can hide a fall that was later made up for."""
    for name in gated:
        is_amount = any(name in entry.lower_is_better for entry in entries)
        sign = 1 if is_amount else -1
        losses = [entry for entry in entries if round(sign * entry.changes.get(name, 0), 3) > 0]
        if not losses:
            continue
        worst = max(losses, key=lambda entry: abs(entry.changes[name]))
        loss = abs(worst.changes[name])
        size = number(loss) if is_amount else f"{100 * loss:.1f} points"
        accepted = "" if worst.reason is None else " (accepted)"
        yield Paragraph(
            f"{name} got worse in {count(len(losses), 'recording')}, at most by {size}, in "
            f"{worst.commit[:8]}{accepted}."
        )


def _row(place: int, entry: RecordedBaseline, gated: Sequence[str]) -> list[str]:
    why = entry.subject if entry.reason is None else f"Accepted: {entry.reason}"
    events = _events(entry, entry.redefined)
    if entry.is_origin and entry.reason is None and place > 1:
        events.append("new origin")
    return [
        f"{place}. {entry.commit[:8]}",
        shortened(why, 200) + aside("; ".join(events)),
        entry.date[:10],
        f"{entry.questions:,}",
        *(_cell(entry, name) for name in gated),
    ]


def _cell(entry: RecordedBaseline, name: str) -> str:
    estimate, change = entry.metrics.get(name), entry.changes.get(name)
    if estimate is None or estimate.mean is None:
        return ""
    text = f"{number(estimate.mean)} {interval(estimate.ci_low, estimate.ci_high)}"
    return f"{text} ({number(change, signed=True)})" if change else text


def _events(entry: RecordedBaseline, redefined: Sequence[str]) -> list[str]:
    events = []
    if entry.golden_changed:
        events.append("golden set changed")
    if redefined:
        events.append(f"metric changed: {some(redefined, 2)}")
    if entry.primary_changed:
        events.append(f"primary metric changed to {entry.primary}")
    return events


def _trend(name: str, entries: Sequence[RecordedBaseline]) -> Chart:
    points, marks = [], []
    for at, entry in enumerate(entries, 1):
        if (e := entry.metrics.get(name)) and e.mean is not None:
            points.append(Point(at, e.mean, e.ci_low, e.ci_high, entry.commit[:8]))
        if events := _events(entry, [name] if name in entry.redefined else []):
            marks.append((at - 0.5, "; ".join(events)))
    axes = "recording, oldest first", "mean, with its 95% interval"
    return Chart(name, *axes, [Series(name, points, joined=True)], marks=marks)
