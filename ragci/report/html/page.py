"""Renders a view as one HTML file that loads nothing else."""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files

import jinja2
import msgspec
from markupsafe import Markup

from ragci import __version__
from ragci.report.html import plots
from ragci.report.html.questions import row_batches, trace_data
from ragci.report.view import Commands, Form, Paragraph, Tally, View
from ragci.text import wording
from ragci.text.wording import printable

_VERDICT = re.compile(r"([A-Z][A-Z ]{3,})[:.] (.+)")


def render_html(view: View, max_trace_bytes: int) -> Iterator[str]:
    """In parts, so that a large page is never in memory whole."""
    for form in view.blocks:
        if isinstance(form, Form):
            script = _assets("form.js") + form.script
            return _render("form.html", script, ("form.css",), title=form.title, form=form)
    blocks = [block for block in view.blocks if not getattr(block, "text_only", False)]
    opening = next(
        (at for at, b in enumerate(blocks) if not isinstance(b, Paragraph | Commands | Tally)),
        len(blocks),
    )
    found = _VERDICT.fullmatch(view.title)
    verdict, headline = found.groups() if found else ("", view.title)
    headline, stop, findings = headline.partition(". ")
    return _render(
        "page.html",
        _assets("page.js"),
        (),
        title=view.title,
        view=view,
        verdict=verdict,
        headline=headline + stop.strip(),
        findings=findings,
        lead=[block for block in blocks[:opening] if not isinstance(block, Tally)],
        blocks=[block for block in blocks[:opening] if isinstance(block, Tally)] + blocks[opening:],
        without_script=[b for b in view.blocks if getattr(b, "text_only", False)],
        max_trace_bytes=max_trace_bytes,
    )


def _render(template: str, script: str, styles: Sequence[str], **values: object) -> Iterator[str]:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_assets),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["data"] = _as_script_data
    environment.globals |= {"row_batches": row_batches, "trace_data": trace_data}
    environment.globals |= {"plots": plots, "wording": wording}
    environment.globals["kind"] = lambda block: type(block).__name__
    script = _assets("text.js") + script
    return environment.get_template(template).generate(
        style=Markup(_assets("page.css", *styles)),
        script=Markup(script),
        script_hash=Markup(base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()),
        version=__version__,
        **values,
    )


def _assets(*names: str) -> str:
    return "".join((files(__package__) / name).read_text(encoding="utf-8") for name in names)


def _as_script_data(value: object) -> Markup:
    """JSON with no `<` in it can neither close its script element nor open a comment."""
    return Markup(msgspec.json.encode(value).replace(b"<", b"\\u003c").decode())
