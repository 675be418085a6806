"""`ragci blame`, in words."""

from ragci.gate.blame_search import Blame, SettingEffect
from ragci.gate.change_words import setting_text, settings_table
from ragci.report.view import Block, Paragraph, Table, View
from ragci.stats.rule import Verdict
from ragci.text.wording import count, interval, movement, number

_BISECT = (
    "The cause may be in the code, the documents, a service or chance. To find the commit, use "
    "`git bisect run`, as the manual's page on blame shows."
)


def blame_view(blame: Blame, alpha: float) -> View:
    title, advice = _conclusion(blame)
    blocks: list[Block] = []
    if (seen := blame.comparison) is not None:
        name = f"{seen.metric} on {seen.slice}" if seen.slice else seen.metric
        calm = "" if seen.verdict == Verdict.REGRESSION else " That alone would not block."
        blocks.append(Paragraph(f"{name} {movement(seen.baseline, seen.candidate)}.{calm}"))
    blocks += [Paragraph(advice)] if advice else []
    if blame.settings:
        columns = ["setting", "baseline", "now", "effect", f"{1 - alpha:.0%} interval"]
        rows = [
            [e.key, setting_text(e.before), setting_text(e.after), *_figures(e)]
            for e in blame.settings
        ]
        if blame.all_reverted and len(rows) > 1:
            rows.append(["all at once", "", "", *_figures(blame.all_reverted)])
        blocks.append(Table("Changed settings", columns, rows, (3, 4)))
    caveats = [_caveat(effect, blame.asked) for effect in blame.settings]
    if blame.failed:
        caveats.append(
            f"The pipeline fails on {count(blame.failed, 'question')}, counted as misses."
        )
    if blame.unpaired:
        caveats.append(f"This leaves out {count(blame.unpaired, 'question')} without both scores.")
    blocks += [Paragraph(caveat, "warning") for caveat in caveats if caveat]
    blocks += settings_table("Also changed", ("baseline", "now"), blame.other_changes)
    if blame.asked:
        method = (
            "An effect is the score now, minus the score with that setting reverted. Each was "
            f"measured on {count(blame.asked, 'question')}, with "
            f"{count(blame.evaluations, 'call')} to the pipeline in all."
        )
        blocks.append(Paragraph(method))
    return View(title, "warning" if blame.finding == "unclear" else "plain", blocks)


def _conclusion(blame: Blame) -> tuple[str, str]:
    *others, last = blame.culprits or [""]
    names = f"{', '.join(others)} and {last}" if others else last
    if not blame.settings:
        return "No setting of the pipeline changed", "" if blame.finding == "no_drop" else _BISECT
    match blame.finding:
        case "no_drop":
            return (
                "There is no drop to explain",
                f"Other changes make up for {names}." if names else "",
            )
        case "settings":
            return f"{names} caused the drop", ""
        case "only_together":
            return (
                f"{names} only hurt together",
                "Reverting any one of them wins back most of the drop.",
            )
        case "revert_together":
            return (
                "The settings have to be reverted together",
                "No single one explains the drop, but reverting them all wins it back. Several may "
                "break the same questions: revert one for good, then run `ragci blame` again.",
            )
        case "elsewhere" if names:
            return f"{names} caused only part of the drop", _BISECT
        case "elsewhere":
            return "No setting that can be reverted explains the drop", _BISECT
    return "No setting clearly caused the drop", "To ask more questions, raise blame.max_runs."


def _figures(effect: SettingEffect) -> list[str]:
    return [number(effect.effect, True), interval(effect.ci_low, effect.ci_high, True)]


def _caveat(effect: SettingEffect, asked: int) -> str:
    if effect.reverted_with:
        return (
            f"{effect.key} was reverted together with {effect.reverted_with}, because it fails "
            f"alone: {effect.problem}"
        )
    if effect.problem:
        return f"{effect.key} can't be reverted: {effect.problem}"
    if effect.n < asked:
        return f"With {effect.key} reverted, {count(asked - effect.n, 'question')} had no score."
    return ""
