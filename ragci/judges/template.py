"""A judge's prompt. Every variable reaches the model as quoted data, whatever the template says."""

from collections.abc import Collection

from ragci.core.errors import InputError, did_you_mean
from ragci.core.judging import Item
from ragci.llm.quoting import numbered, tagged

_NO_ANSWER = "Reference: the question has no answer here, so the right response is to decline."


class Template:
    def __init__(self, key: str, source: str, answers: Collection[str]) -> None:
        """`answers` are the variables that it must show."""
        from jinja2 import StrictUndefined, TemplateSyntaxError, meta
        from jinja2.sandbox import SandboxedEnvironment

        self._key, environment = key, SandboxedEnvironment(undefined=StrictUndefined)
        try:
            self._template = environment.from_string(source)
        except TemplateSyntaxError as error:
            raise InputError(f"{key}, line {error.lineno}: {error.message}") from error
        self.reads = meta.find_undeclared_variables(environment.parse(source))
        known = ["question", *answers, "context", "reference"]
        for name in sorted(self.reads.difference(known)):
            hint = did_you_mean(name, known) or f" There are: {', '.join(known)}."
            raise InputError(f"{key}: there is no variable {name!r}.{hint}")
        for name in sorted(set(answers) - self.reads):
            raise InputError(f"{key} never shows the {name}. Put {{{{ {name} }}}} in it.")

    def render(self, item: Item) -> str:
        from jinja2 import TemplateError

        reference = tagged("reference", item.reference or "")
        try:
            return self._template.render(
                question=tagged("question", item.question),
                answer=tagged("answer", item.answer),
                answer_a=tagged("answer_a", item.answer),
                answer_b=tagged("answer_b", item.answer_b or ""),
                context=numbered("chunk", item.context or ()) or "No text was retrieved.",
                reference=_NO_ANSWER if item.unanswerable else reference,
            )
        except (TemplateError, TypeError, ArithmeticError) as error:
            raise InputError(f"{self._key}: {error}.") from error
