"""Which of two answers is better. Models favour a position, so it asks in both orders."""

from typing import Any

from msgspec.structs import replace

from ragci.judges.base import Grading, Judge
from ragci.llm.calls import TEXT, object_of, one_of
from ragci.llm.model import Forecast
from ragci.model.run import Explained, Unscored
from ragci.model.trace import WIN_SCORES, Item


class Pairwise(Judge):
    """Its score is 1 where A wins, 0 where B does, and a half for a tie."""

    answers = ("answer_a", "answer_b")

    def set_up(self) -> str:
        self.require_scale("A", "B", "tie")
        self.metric_names = [self.name]
        self.levels = {score: self.scale[winner] for winner, score in WIN_SCORES.items()}
        self.schema = object_of(explanation=TEXT, winner=one_of(["A", "B", "tie"]))
        return self.described("The winner:", self.scale)

    def read(self, verdict: dict[str, Any], item: Item) -> dict[str, Explained]:
        return {self.name: Explained(WIN_SCORES[verdict["winner"]], verdict["explanation"])}

    def lacking(self, item: Item) -> str | None:
        return "answer_b" if item.answer_b is None else super().lacking(item)

    def asks_about(self, item: Item) -> bool:
        return item.said != item.said_b

    def grade(self, item: Item, repeat: int = 0) -> Grading:
        if not self.asks_about(item):
            return Grading({self.name: Explained(0.5, "The answers are the same.")})
        straight = super().grade(item, repeat)
        if isinstance(first := straight.scores[self.name], Unscored):
            return straight
        turned = super().grade(swapped(item), repeat)
        calls = straight.calls + turned.calls
        if isinstance(second := turned.scores[self.name], Unscored):
            return Grading(turned.scores, calls)
        if first.value == 1 - second.value:
            return Grading(straight.scores, calls, order_held=True)
        explanation = (
            f"The two orders disagree. As given: {first.explanation} "
            f"With A and B swapped: {second.explanation}"
        )
        return Grading({self.name: Explained(0.5, explanation)}, calls, order_held=False)

    def forecast(self, item: Item, repeat: int = 0) -> list[Forecast]:
        return super().forecast(item, repeat) + super().forecast(swapped(item), repeat)


def swapped(item: Item) -> Item:
    return replace(item, answer=item.answer_b or "", answer_b=item.answer)
