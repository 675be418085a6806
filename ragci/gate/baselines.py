"""Says how one baseline differs from another: what a branch gives up and gains by replacing it."""

from collections.abc import Mapping

import numpy as np

from ragci.gate.comparable import changed_settings
from ragci.gate.origin import origin_of
from ragci.gate.pairing import Pairing
from ragci.gate.records import BaselineChange, DroppedQuestion, MovedMean, SettingChange
from ragci.model.run import Metric, Result, Run
from ragci.stats.resampling import TOLERANCE


def compare_baselines(old: Run, new: Run, questions: Mapping[str, str]) -> BaselineChange:
    """`questions` gives the text by id, which baselines don't hold."""
    pairing, by_id = Pairing(old, new, "group"), {result.id: result for result in new.results}
    was, now = ({metric.name: metric for metric in run.info.metrics} for run in (old, new))
    names = dict.fromkeys([old.info.primary, new.info.primary, *was, *now])
    means = [_moved(pairing, new, was.get(name), now.get(name)) for name in names]
    settings = changed_settings(old.info, new.info, new.info.config)
    settings += [
        SettingChange(f"definition of {name}", was[name].definition, now[name].definition)
        for name in dict.fromkeys([old.info.primary, new.info.primary, *was])
        if name in was and name in now and was[name].definition != now[name].definition
        if now[name].judge or name in (old.info.primary, new.info.primary)
    ]
    if old.info.primary != new.info.primary:
        settings.insert(0, SettingChange("metrics.primary", old.info.primary, new.info.primary))
    primary = old.info.primary
    return BaselineChange(
        metrics=[mean for mean in means if (mean.before, mean.after) != (None, None)],
        questions=[
            DroppedQuestion(
                before.id,
                questions.get(before.id, ""),
                fate,
                before.scores.get(primary),
                by_id[before.id].scores.get(primary) if before.id in by_id else None,
            )
            for before, after in zip(pairing.before, pairing.after, strict=True)
            if (fate := _fate(before, after, before.id in by_id))
        ],
        added=pairing.added,
        settings=settings,
        new_origin=origin_of(old).run_id != origin_of(new).run_id
        or _origin_differs(pairing, primary),
        questions_before=len(old.results),
    )


def _moved(pairing: Pairing, run: Run, old: Metric | None, new: Metric | None) -> MovedMean:
    metric = new or old
    assert metric is not None
    before, after = (
        float(np.mean(scores)) if scores else None
        for results in (pairing.before, run.results)
        for scores in [[r.scores[metric.name] for r in results if metric.name in r.scores]]
    )
    was, now = pairing.scores(metric.name)
    changes = (now - was)[~np.isnan(now - was)]
    if not (old and new and old.definition == new.definition and len(changes)):
        return MovedMean(metric.name, before, after, None, 0, metric.lower_is_better)
    delta = float(changes.mean())
    return MovedMean(metric.name, before, after, delta, len(changes), metric.lower_is_better)


def _origin_differs(pairing: Pairing, metric: str) -> bool:
    pairs = zip(pairing.before, pairing.after, strict=True)
    firsts = [[(r.scores | r.origin).get(metric) for r in (old, new)] for old, new in pairs if new]
    return any(a is not None and b is not None and abs(a - b) > TOLERANCE for a, b in firsts)


def _fate(old: Result, new: Result | None, still_there: bool) -> str | None:
    if new is None:
        return "edited" if still_there else "removed"
    return next((why.kind for name, why in new.unscored.items() if name in old.scores), None)
