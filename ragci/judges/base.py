"""What every judge does: turn its YAML into a prompt and a version, and a reply into scores.

A judge can stand in a metric's place, to score a run, and a metric in a judge's, to be calibrated.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import msgspec

from ragci.config.targets import JudgeSettings
from ragci.errors import InputError, did_you_mean
from ragci.judges.labels import item_fields
from ragci.llm.calls import (
    QUOTING_RULE,
    BadReply,
    Call,
    Message,
    Prompt,
    Purpose,
    Schema,
    numbered,
    parse_reply,
    tagged,
)
from ragci.llm.model import Forecast, Model
from ragci.metrics.answers import ANSWER_METRICS, ANSWER_RATE, METHOD, Declines
from ragci.model.run import Explained, Metric, Score, Unscored
from ragci.model.trace import Item, Label, Observation, item_of
from ragci.record import fingerprint
from ragci.text.answers import without_thinking

if TYPE_CHECKING:
    from ragci.engine.project import Project

_CITING = "answer_with_citations"
_NO_ANSWER = "Reference: the question has no answer here, so the right response is to decline."
_LACKING = {"context": "retrieved text", "reference": "a reference_answer"}
SUPPORT_LEVELS = {
    0: "The chunks and the conversation support none of it.",
    0.25: "About a quarter.",
    0.5: "About half.",
    0.75: "About three quarters.",
    1: "All of it.",
}
_RIGHT = {0: "It is wrong.", 1: "It is right."}
_LEVELS: dict[str, dict[Any, str]] = {
    "word_support": SUPPORT_LEVELS,
    "answered": {0: "It declines though it should answer, or the reverse.", 1: "It does not."},
    "answer_rate": {0: "It declines.", 1: "It gives an answer."},
}
_SHOWN = {"reference_answer": "reference", "chunks": "context"}


class Template:
    def __init__(self, key: str, source: str, answers: Collection[str]) -> None:
        """A judge's prompt, which must show the variables `answers`. All reach the model quoted."""
        from jinja2 import StrictUndefined, TemplateSyntaxError, meta
        from jinja2.sandbox import SandboxedEnvironment

        self._key, environment = key, SandboxedEnvironment(undefined=StrictUndefined)
        try:
            self._template = environment.from_string(source)
        except TemplateSyntaxError as error:
            raise InputError(f"{key}, line {error.lineno}: {error.message}") from error
        self.reads = meta.find_undeclared_variables(environment.parse(source))
        known = ["question", *answers, "context", "reference", "history", "inputs"]
        if "answer" in answers:
            known.append(_CITING)
        for name in sorted(self.reads.difference(known)):
            hint = did_you_mean(name, known) or f" There are: {', '.join(known)}."
            raise InputError(f"{key}: there is no variable {name!r}.{hint}")
        for name in sorted(set(answers) - {name.replace(_CITING, "answer") for name in self.reads}):
            raise InputError(f"{key} never shows the {name}. Put {{{{ {name} }}}} in it.")

    def render(self, item: Item) -> str:
        from jinja2 import TemplateError

        reference = tagged("reference", item.reference or " / ".join(item.accepted_answers))
        turns = [tagged(f"earlier_{turn.role}", turn.content) for turn in item.history]
        inputs = msgspec.json.encode(item.inputs, order="sorted").decode()
        told = {
            "inputs": tagged("inputs", inputs) if item.inputs else "",
            "history": "\n".join(turns),
        }
        # A follow-up means nothing alone, so what the prompt doesn't place comes with the question.
        before = [text for name, text in told.items() if text and name not in self.reads]
        try:
            return self._template.render(
                told,
                question="\n".join([*before, tagged("question", item.question)]),
                answer=tagged("answer", item.said),
                answer_with_citations=tagged("answer", without_thinking(item.answer)),
                answer_a=tagged("answer_a", item.said),
                answer_b=tagged("answer_b", item.said_b),
                context=numbered("chunk", item.context or ()) or "No text was retrieved.",
                reference=_NO_ANSWER if item.unanswerable else reference,
            )
        except (TemplateError, TypeError, ArithmeticError) as error:
            raise InputError(f"{self._key}: {error}.") from error


class Grading(NamedTuple):
    scores: Mapping[str, Explained | Unscored]
    calls: tuple[Call, ...] = ()
    order_held: bool | None = None
    """Whether both orders of two answers gave one winner. None where they weren't both asked."""
    declined: bool = False
    """Whether the judge found that the answer declines, and claims nothing."""


class Judge(ABC):
    """A subclass says what to ask for, and how a reply becomes scores from 0 to 1."""

    settings_type: ClassVar[type[JudgeSettings]] = JudgeSettings
    answers: ClassVar[tuple[str, ...]] = ("answer",)
    reply_tokens: ClassVar[int] = 200
    """A usual reply's length, for estimates of cost."""

    metric_names: list[str]
    """The metrics that it scores, the main one first."""
    levels: dict[float, str]
    """The scale on which people label, ascending, with what each level means."""
    schema: Schema

    def __init__(self, name: str, load_model: Callable[[str | None], Model], **keys: Any) -> None:
        self.name, self.key = name, f"judge.{name}"
        self.settings: Any = self._settings(keys)
        self.scale = {str(k): text for k, text in self.settings.scale.items() if text is not None}
        self._template = Template(f"{self.key}.prompt", self.settings.prompt, self.answers)
        self.reads = self._template.reads
        role = "You grade answers to questions. Reply in JSON, with a short explanation."
        self._system = "\n\n".join([role, QUOTING_RULE, self.set_up()])
        self._examples = tuple(
            message
            for number, example in enumerate(self.settings.examples)
            for message in self._example_messages(f"{self.key}.examples[{number}]", example)
        )
        self.model = load_model(self.settings.model)
        # The rendered sample covers ragci's own wording around the variables.
        sample = self.prompt(Item(unanswerable=True))
        self.version = fingerprint(self.settings.prompt, sample, self.model.identity)[:12]

    @abstractmethod
    def set_up(self) -> str:
        """Set `metric_names`, `levels` and `schema`, and return the scale in words."""

    @abstractmethod
    def read(self, verdict: dict[str, Any], item: Item) -> dict[str, Explained]:
        """Turn a reply into scores. Raise BadReply if it fits the schema but makes no sense."""

    @property
    def model_name(self) -> str:
        return self.model.name

    @property
    def top(self) -> float:
        return max(self.levels)

    def lacking(self, item: Item) -> str | None:
        """Name a field that the judge reads and the item lacks. Such an item is not graded."""
        if "context" in self.reads and item.context is None:
            return "context"
        if "reference" in self.reads and item.reference is None and not item.unanswerable:
            return None if item.accepted_answers else "reference"
        return None

    def stored_labels(self, project: "Project") -> list[Label]:
        """People's labels that the project holds for this judge, outside a label file."""
        return []

    def asks_about(self, item: Item) -> bool:
        """Whether grading the item takes a call to the model."""
        return True

    def prompt(self, item: Item) -> Prompt:
        request = Message("user", self._template.render(item))
        return Prompt(self._system, (*self._examples, request), self.schema)

    def grade(self, item: Item, repeat: int = 0) -> Grading:
        def values(verdict: dict[str, Any]) -> dict[str, float]:
            return {name: score.value for name, score in self.read(verdict, item).items()}

        call = self.model.ask(self.prompt(item), self._purpose(item, repeat), values)
        if call.verdict is None:
            return Grading(self.unscored(item, Unscored("judge", str(call.error))), (call,))
        return Grading(self.read(call.verdict, item), (call,))

    def unscored(self, item: Item, why: Unscored) -> dict[str, Unscored]:
        return dict.fromkeys(self.metric_names, why)

    def forecast(self, item: Item, repeat: int = 0) -> list[Forecast]:
        purpose = self._purpose(item, repeat)
        if not self.asks_about(item):
            return []
        return [self.model.forecast(self.prompt(item), purpose, self.reply_tokens)]

    def described(self, heading: str, meanings: Mapping[str, str]) -> str:
        return "\n".join([heading, *(f"- {name}: {text}" for name, text in meanings.items())])

    def require_scale(self, *names: str) -> None:
        if set(self.scale) != set(names):
            raise InputError(f"{self.key}.scale must describe exactly: {', '.join(names)}.")

    def _purpose(self, item: Item, repeat: int) -> Purpose:
        return Purpose(self.name, self.version, item.id, repeat)

    def _settings(self, keys: dict[str, Any]) -> JudgeSettings:
        fields = self.settings_type.__struct_fields__
        for name in sorted(keys.keys() - set(fields)):
            hint = did_you_mean(name, fields) or f" A judge has: {', '.join(fields)}."
            raise InputError(f"There is no setting {self.key}.{name}.{hint}")
        try:
            given = {name: value for name, value in keys.items() if value is not None}
            return msgspec.convert(given, self.settings_type)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.key}: {error}.") from error

    def _example_messages(self, where: str, example: dict[str, Any]) -> tuple[Message, Message]:
        """Turn an example, which has an item's fields and a reply's, into the two messages."""
        fields = self.schema["properties"]
        reply = msgspec.json.encode({name: example[name] for name in fields if name in example})
        shown = item_fields({k: v for k, v in example.items() if k not in fields})
        try:
            item = msgspec.convert(shown, Item)
            self.read(parse_reply(reply.decode(), self.schema), item)
        except (msgspec.ValidationError, BadReply) as error:
            raise InputError(f"{where}: {error}.") from error
        needed = ["answer", *sorted(self.reads & {"question", "answer_b"})]
        if lacking := self.lacking(item) or next((n for n in needed if n not in shown), None):
            raise InputError(f"{where} has no {lacking}.")
        return Message("user", self._template.render(item)), Message("assistant", reply.decode())


class JudgeScorer:
    def __init__(self, judge: Judge, metrics: list[Metric]) -> None:
        self.judge, self.metrics = judge, metrics
        self._lacking: set[str | None] = set()

    def score(self, observation: Observation) -> Mapping[str, Score]:
        if (item := item_of(observation)) is None:
            return dict.fromkeys(self.judge.metric_names, Unscored("pipeline", "it has no answer"))
        self._lacking.add(lacking := self.judge.lacking(item))
        if lacking:
            return {}
        grading = self.judge.grade(item)
        # The judge also knows a decline in words that no phrase matches.
        is_wrong = grading.declined and not item.unanswerable
        return {**grading.scores, ANSWER_RATE: 0.0} if is_wrong else grading.scores

    def warn_if_idle(self, warn: Callable[[str], None]) -> None:
        """The metric of a judge that applied to no question would vanish unnoticed."""
        if self._lacking and None not in self._lacking:
            needs = " and ".join(text for name, text in _LACKING.items() if name in self._lacking)
            warn(f"The judge {self.judge.name} scored nothing: it needs {needs}.")


class MetricJudge(Judge):
    def __init__(self, name: str, declines: Declines) -> None:
        self.name, self.metric_names, self.version = name, [name], f"{METHOD}{declines.definition}"
        self._metric, self._declines = ANSWER_METRICS[name], declines
        self.levels = _LEVELS.get(name, _RIGHT)
        self.reads = {_SHOWN.get(label, label) for label in self._metric.reads}

    @property
    def model_name(self) -> str:
        return "no model"

    def set_up(self) -> str:
        return ""

    def read(self, verdict: dict[str, Any], item: Item) -> dict[str, Explained]:
        if (score := self._metric.score(item, self._declines)) is None:
            return {}
        return {self.name: score if isinstance(score, Explained) else Explained(score, "")}

    def grade(self, item: Item, repeat: int = 0) -> Grading:
        return Grading(self.read({}, item))

    def lacking(self, item: Item) -> str | None:
        return None if self.read({}, item) else self._metric.needs

    def asks_about(self, item: Item) -> bool:
        return False
