"""The judge that says whether retrieved text answers a question, by quoting the words that do."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ragci.engine.project import Project
from ragci.judges.base import Judge
from ragci.judges.ratings import Ratings, located
from ragci.llm.calls import (
    TEXT,
    BadReply,
    Call,
    Message,
    Prompt,
    Purpose,
    numbered,
    object_of,
    one_of,
    tagged,
)
from ragci.llm.model import Forecast
from ragci.model.golden_file import read_cases
from ragci.model.run import Explained
from ragci.model.trace import Item, Label
from ragci.text.folding import FoldedText
from ragci.text.locate import copies

NOT_QUOTED = "its quote is in none of the results"
_SEVERAL = (
    "The question needs each of these passages. Quote only words that say what one of them says, "
    "and give that passage's number, or else 0."
)


class Rater(Judge):
    answers = ()

    def set_up(self) -> str:
        self.require_scale("0", "1")
        self.metric_names = [self.name]
        self.levels = {0: "It doesn't answer the question.", 1: "It answers the question."}
        self.schema = object_of(quote=TEXT)
        return "\n".join(["Your whole reply is a quote.", self.scale["0"], self.scale["1"]])

    def prompt(self, item: Item, passages: Sequence[str] = ()) -> Prompt:
        """With `passages`, the reply names the one for which its quote can stand."""
        prompt = super().prompt(item)
        *examples, request = prompt.messages
        parts = [request.content]
        if item.references and "reference" not in self.reads:
            parts += ["A right answer:", tagged("reference", item.references[0])]
        if passages:
            parts += [_SEVERAL, numbered("passage", passages)]
            schema = object_of(quote=TEXT, passage=one_of(range(len(passages) + 1)))
            prompt = replace(prompt, schema=schema)
        return replace(prompt, messages=(*examples, Message("user", "\n".join(parts))))

    def read(self, verdict: dict[str, Any], item: Item) -> dict[str, Explained]:
        quote = verdict["quote"].strip()
        if quote and not any(copies(FoldedText(text), quote) for text in item.context or ()):
            raise BadReply(NOT_QUOTED)
        return {self.name: Explained(float(bool(quote)), quote or "Nothing answers the question.")}

    def rate(self, item: Item, passages: Sequence[str]) -> Call:
        return self.model.ask(self.prompt(item, passages), self._rating(item))

    def forecast_rating(self, item: Item, passages: Sequence[str]) -> Forecast:
        return self.model.forecast(self.prompt(item, passages), self._rating(item))

    def _rating(self, item: Item) -> Purpose:
        return Purpose(self.name, self.version, item.id)

    def stored_labels(self, project: Project) -> list[Label]:
        """What people have rated, one result a label."""
        golden = project.settings.golden.path
        ratings = Ratings(project.root, golden)
        cases = read_cases(project.root / golden) if ratings.by_id else ()
        rated = [(case, ratings.of(case, "person")) for case in cases]
        wanted = {rating.doc_id for _, each in rated for rating in each}
        corpus = project.corpus() if wanted else None
        texts = {each.doc_id: each.text for each in corpus or () if each.doc_id in wanted}
        return [
            Label(
                id=f"{case.id} {rating.doc_id or ''} {rating.digest[:6]}",
                question=case.question,
                context=(result.text or "",),
                reference=case.reference_answer,
                history=case.history,
                inputs=case.inputs,
                human=float(bool(rating.quote)),
            )
            for case, each in rated
            for rating, result in located(each, texts).items()
        ]
