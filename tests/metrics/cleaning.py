"""What pipelines do to a chunk's text. Each cleaning takes the text and the question."""

import html
import json
import re
import textwrap
import unicodedata


def highlighted(opening, closing):
    def clean(text, question):
        asked = set(re.findall(r"\w+", question.lower()))
        mark = lambda w: f"{opening}{w[0]}{closing}" if w[0].lower() in asked else w[0]  # noqa: E731
        return re.sub(r"[\u4e00-\u9fff]|\w+", mark, text) if asked else text

    return clean


def hyphenated(text, question):
    return re.sub(r"([^\W\d]{5})([^\W\d]{4})", r"\1-\n\2", text)


def linked(text, question):
    return re.sub(
        r"\b[^\W\d]{8}\b", r"[\g<0>](https://example.com/2024/\g<0> 'x')".replace("'", '"'), text
    )


CLEANINGS = {
    "lower case": lambda text, _: text.lower(),
    "upper case": lambda text, _: text.upper(),
    "quotation marks": lambda text, _: text.translate(str.maketrans("\"'“”’", '“’""\'')),
    "hyphens at line ends": hyphenated,
    "Markdown escapes": lambda text, _: re.sub(r"[*_.()#+!-]", r"\\\g<0>", text),
    "JSON escapes": lambda text, _: json.dumps(text)[1:-1],
    "entities": lambda text, _: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "HTML": lambda text, _: "<p>" + html.escape(text).replace("\n", "<br>\n") + "</p>",
    "links": linked,
    "table pipes": lambda text, _: "| " + text.replace(", ", ", | ") + " |",
    "bold": highlighted("**", "**"),
    "highlighting": highlighted('<mark class="hit">', "</mark>"),
    "wrapping": lambda text, _: textwrap.fill(
        text, 60, break_long_words=False, drop_whitespace=False
    ),
    "Unicode form": lambda text, _: unicodedata.normalize("NFD", text),
    "a heading": lambda text, _: f"Handbook > Part 2\n\n{text}",
}
