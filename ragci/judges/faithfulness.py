"""The share of an answer's claims that the retrieved text supports, and citation accuracy."""

from typing import Any

from ragci.errors import InputError
from ragci.judges.base import SUPPORT_LEVELS, Grading, Judge
from ragci.llm.calls import BOOLEAN, INTEGER, TEXT, BadReply, list_of, object_of, one_of
from ragci.model.run import Explained, Unscored
from ragci.model.trace import Item

_VERDICTS = ("supported", "contradicted", "unsupported")


class Faithfulness(Judge):
    reply_tokens = 500

    def set_up(self) -> str:
        self.require_scale(*_VERDICTS)
        if "context" not in self.reads:
            raise InputError(
                f"{self.key}.prompt never shows the chunks. Put {{{{ context }}}} in it."
            )
        prefix = "" if self.name == "faithfulness" else f"{self.name}_"
        self._citations = f"{prefix}citation_accuracy"
        self.metric_names = [self.name, self._citations]
        self.levels = SUPPORT_LEVELS | {1: "All of it, or it claims nothing."}
        # Each verdict stands beside its claim, so the two can't be paired wrongly.
        claim = object_of(claim=TEXT, chunks=list_of(INTEGER), verdict=one_of(_VERDICTS))
        self.schema = object_of(claims=list_of(claim), declines=BOOLEAN, explanation=TEXT)
        return self.described("The verdicts on a claim:", self.scale)

    def grade(self, item: Item, repeat: int = 0) -> Grading:
        # Saying nothing claims nothing, and would make a broken pipeline perfectly faithful.
        if not self.asks_about(item):
            return Grading(self.unscored(item, Unscored("pipeline", "the answer is empty")))
        grading = super().grade(item, repeat)
        verdict = grading.calls[0].verdict
        return grading._replace(declined=verdict is not None and not verdict["claims"])

    def asks_about(self, item: Item) -> bool:
        return bool(item.said.strip())

    def unscored(self, item: Item, why: Unscored) -> dict[str, Unscored]:
        return dict.fromkeys(self.metric_names if item.cited else [self.name], why)

    def read(self, verdict: dict[str, Any], item: Item) -> dict[str, Explained]:
        claims = _distinct(verdict["claims"])
        if not claims:
            if not verdict["declines"]:
                raise BadReply("the judge found no claim in an answer that doesn't decline")
            return {self.name: Explained(1.0, f"It makes no claim. {verdict['explanation']}")}
        chunks = range(1, len(item.context or ()) + 1)
        if chunks and any(n not in chunks for claim in claims for n in claim["chunks"]):
            raise BadReply("the judge cited a chunk that it wasn't shown")
        # With no text retrieved nothing is supported, whatever the model believes.
        supported = [claim for claim in claims if claim["verdict"] == "supported" and chunks]
        lines = [
            f"{len(supported)} of {len(claims)} claims supported.",
            verdict["explanation"] if chunks else "No text was retrieved.",
            *(f"{c['verdict']}: {c['claim']}" for c in claims if chunks and c not in supported),
        ]
        scores = {self.name: Explained(len(supported) / len(claims), "\n".join(lines))}
        if item.cited:
            supporting = {number for claim in supported for number in claim["chunks"]}
            right = sum(not supporting.isdisjoint(numbers) for numbers in item.cited)
            explanation = f"{right} of {len(item.cited)} citations support a claim."
            scores[self._citations] = Explained(right / len(item.cited), explanation)
        return scores


def _distinct(claims: list[dict[str, Any]]) -> list[dict[str, Any]]:
    texts = [" ".join(claim["claim"].casefold().split()) for claim in claims]
    if not all(texts) or len(set(texts)) < len(texts):
        raise BadReply("the judge gave more verdicts than there are claims")
    return claims
