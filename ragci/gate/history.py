"""`ragci history`: reads every recording of the baseline out of git."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.engine.summary import summarise
from ragci.errors import InputError
from ragci.gate.acceptance import ACCEPTANCE, acceptance_path, baseline_digest
from ragci.gate.origin import origin_of
from ragci.gate.target import own_baseline, same_baseline
from ragci.io import git
from ragci.model.baseline_file import parse_baseline
from ragci.model.run import Estimate, Run
from ragci.record import Record, fingerprint
from ragci.report.outcome import Outcome
from ragci.report.view import Block, Chart, Paragraph, Point, Series, Table, View
from ragci.text.wording import count, interval, movement, number, shortened, some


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


class History(Record, frozen=True):
    """The result of `ragci history`."""

    baselines: list[RecordedBaseline]
    """The newest first."""
    warnings: list[str]


def read_history(project: Project) -> History:
    root, name = project.root, project.settings.gate.baseline
    if git.commit_of(root, "HEAD") is None:
        raise InputError(f"`ragci history` reads {name} from git, and there are no commits here.")
    reasons, warnings = _reasons(project), []
    entries: list[RecordedBaseline] = []
    last: tuple[str | None, Run] | None = None
    for change in reversed([*git.changes_of(root, name)]):
        text = git.file_at(root, change.commit, change.path)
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
            is_origin=origin_of(run).run_id == run.info.id,
        )
        entries.append(_with_changes(entry, last[1], run) if last else entry)
        last = digest, run
    if not same_baseline(own_baseline(project), git.file_at(root, "HEAD", name)):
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


def _with_changes(entry: RecordedBaseline, before: Run, run: Run) -> RecordedBaseline:
    was = {metric.name: metric.definition for metric in before.info.metrics}
    labels = [name for name in run.info.labels if name in before.info.labels]
    old, new = (
        fingerprint(sorted((r.id, r.key, [r.digests.get(n) for n in labels]) for r in own.results))
        for own in (before, run)
    )
    return replace(
        entry,
        golden_changed=old != new,
        redefined=[
            m.name for m in run.info.metrics if was.get(m.name, m.definition) != m.definition
        ],
        primary_changed=before.info.primary != run.info.primary,
    )


_TEXT_CHARS = 200


def history_view(history: History) -> View:
    warnings: list[Block] = [Paragraph(text, "warning") for text in history.warnings]
    if not (entries := history.baselines):
        advice = Paragraph("Record one with `ragci baseline`, and commit it.")
        return View("No commit holds a baseline", "plain", [advice, *warnings])
    primary, title = entries[0].primary, count(len(entries), "recorded baseline")
    means = [m.mean for e in entries if (m := e.metrics.get(primary)) and m.mean is not None]
    if len(means) > 1:
        title += f": {primary} {movement(means[-1], means[0])}"
    names = dict.fromkeys([*(entry.primary for entry in entries), *entries[0].metrics])
    first, *others = (_trend(name, entries[::-1]) for name in names)
    columns = ["#", "commit", "date", primary, "95% interval", "n", "reason"]
    rows = [_row(len(entries) - at, entry, primary) for at, entry in enumerate(entries)]
    table = Table("", columns, rows, (0, 1, 2, 3, 4, 5), short=30)
    return View(title, "plain", [*warnings, first, table, *others])


def _row(place: int, entry: RecordedBaseline, primary: str) -> list[str]:
    own = entry.metrics.get(primary)
    why = entry.subject if entry.reason is None else f"Accepted: {entry.reason}"
    changes = _changes(entry, entry.redefined)
    if entry.is_origin and entry.reason is None and place > 1:
        changes.append("new origin")
    return [
        str(place),
        entry.commit[:8],
        entry.date[:10],
        number(own.mean if own else None),
        interval(own.ci_low, own.ci_high) if own else "–",
        f"{own.n if own else 0:,}",
        shortened(why, _TEXT_CHARS) + (f" ({'; '.join(changes)})" if changes else ""),
    ]


def _changes(entry: RecordedBaseline, redefined: Sequence[str]) -> list[str]:
    return [
        *(["golden set changed"] if entry.golden_changed else []),
        *([f"metric changed: {some(redefined, 2)}"] if redefined else []),
        *([f"primary metric changed to {entry.primary}"] if entry.primary_changed else []),
    ]


def _trend(name: str, entries: Sequence[RecordedBaseline]) -> Chart:
    points = [
        Point(at, own.mean, own.ci_low, own.ci_high, entry.commit[:8])
        for at, entry in enumerate(entries, 1)
        if (own := entry.metrics.get(name)) and own.mean is not None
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
