"""A judge that picks a level of a numbered scale, once or for each of several criteria."""

import re
from typing import Any

from ragci.config.targets import RubricJudge
from ragci.errors import InputError
from ragci.judges.base import Judge
from ragci.llm.calls import TEXT, object_of, one_of
from ragci.model.run import Explained
from ragci.model.trace import Item

_MOST_LEVELS = 21


class Rubric(Judge):
    settings_type = RubricJudge

    def set_up(self) -> str:
        numbered = all(re.fullmatch(r"0|[1-9][0-9]{0,5}", level) for level in self.scale)
        if not numbered or not 2 <= len(self.scale) <= _MOST_LEVELS:
            raise InputError(
                f"{self.key}.scale needs 2 to {_MOST_LEVELS} whole numbers from 0 up, the best "
                "highest, each with its meaning: such as `0: Rude.` and `1: Polite.`"
            )
        levels = sorted(map(int, self.scale))
        self.levels = {level: self.scale[str(level)] for level in levels}
        criteria = {name: text for name, text in self.settings.criteria.items() if text}
        for name in criteria:
            if name == "explanation" or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
                raise InputError(f"{self.key}.criteria: {name!r} can't name a metric.")
        main_first = sorted(criteria, key=lambda name: name != "overall")
        self._fields = {f"{self.name}_{name}": name for name in main_first} or {self.name: "score"}
        self.metric_names = list(self._fields)
        # The explanation comes first, so that the score follows from it.
        scores = {name: one_of(levels) for name in criteria or ["score"]}
        self.schema = object_of(explanation=TEXT, **scores)
        scale = self.described("The scale:", {str(n): text for n, text in self.levels.items()})
        return f"{self.described('The criteria:', criteria)}\n\n{scale}" if criteria else scale

    def read(self, verdict: dict[str, Any], item: Item) -> dict[str, Explained]:
        return {
            metric: Explained(verdict[field] / self.top, verdict["explanation"])
            for metric, field in self._fields.items()
        }
