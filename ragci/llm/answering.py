"""Has a model answer a question from retrieved chunks, for the built-in pipeline."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ragci.contract import Answer, Chunk, TokenUsage
from ragci.errors import QuestionError
from ragci.llm.calls import (
    INTEGER,
    QUOTING_RULE,
    REPEAT,
    TEXT,
    BadReply,
    Message,
    Prompt,
    Purpose,
    list_of,
    numbered,
    object_of,
    tagged,
)
from ragci.llm.model import Model

ANSWERING = Purpose("answer")
_SYSTEM = (
    "Answer the question briefly, in its language, from the numbered chunks alone. If they don't "
    f"answer it, say so. Reply in JSON, with the numbers of the chunks you used.\n\n{QUOTING_RULE}"
)


def answer_prompt(question: str, chunks: Sequence[str]) -> Prompt:
    request = Message("user", f"{numbered('chunk', chunks)}\n{tagged('question', question)}")
    return Prompt(_SYSTEM, (request,), object_of(answer=TEXT, chunks=list_of(INTEGER)))


def write_answer(model: Model, question: str, chunks: Sequence[Chunk]) -> Answer:
    def check(verdict: dict[str, Any]) -> dict[str, float]:
        if any(not 1 <= number <= len(chunks) for number in verdict["chunks"]):
            raise BadReply("the model cited a chunk that it wasn't shown")
        return {}

    purpose = replace(ANSWERING, repeat=REPEAT.get())
    call = model.ask(answer_prompt(question, [chunk.text for chunk in chunks]), purpose, check)
    if call.verdict is None:
        raise QuestionError(f"{model.name} gave no answer: {call.error}")
    return Answer(
        call.verdict["answer"],
        [chunks[int(number) - 1] for number in dict.fromkeys(call.verdict["chunks"])],
        tokens=TokenUsage(call.input_tokens or 0, call.output_tokens or 0),
        cost_usd=call.cost_usd,
    )
