"""Why a generated question is unfit for a golden set."""

import re
import unicodedata
from collections import Counter

_TEXT = (
    r"(?:the|this|that|these|both) (?:(?:given|provided|above|following|first|second|two) )?"
    r"(?:text|passage|excerpt|paragraph|snippet|chunk|document|article|context|section)s?"
)
_NEEDS_THE_PASSAGE = re.compile(
    "|".join(
        [
            rf"\b(?:according to|based on|as per) {_TEXT}\b(?! (?:of|on|about)\b)",
            rf"\b(?:in|from|by|of) {_TEXT}(?: above| provided| given)?\s*(?:[?,.:;]|$)",
            rf"\b{_TEXT} (?:say|said|state|mention|describe|discuss|suggest|list|refer)",
            r"\b(?:mentioned|described|stated|listed|discussed) (?:above|below|here|earlier)\b",
            r"\baccording to the author\b(?! of)",
            r"\b(?:laut|gemäß|im|in diesem) (?:dem )?(?:text|abschnitt|absatz)\b(?! de[rs])",
            r"\b(?:selon|d['’]après|dans) (?:le|ce) (?:texte|passage|document)\b(?! d[eu])",
            r"\b(?:según|en) (?:el|este) (?:texto|pasaje|documento)\b(?! del?\b)",
            r"\b(?:segundo|de acordo com) o (?:texto|trecho|documento)\b",
            r"\bsecondo il (?:testo|brano|documento)\b",
            r"(?:согласно|в) (?:этом[у]? )?(?:текст|отрывк)[уе]\b(?=\s*[?,])|согласно тексту",
            r"(?:وفق\S* لل|حسب ال|في هذا ال|في هذه ال)(?:نص|فقرة|مقطع)|في النص\s*[؟،]",
            r"根[据據](?:本文|文本|上文|文章|[这這]段|段落)|(?<![中英论論])文中|上述",
            r"本文(?:によると|では|中)|この文章|(?:본문|지문)에",
        ]
    ),
    re.IGNORECASE,
)


def needs_its_passage(question: str) -> bool:
    """Nobody who can't see the passage would ask "what does the text say"."""
    return _NEEDS_THE_PASSAGE.search(question) is not None


def in_another_script(question: str, passage: str) -> bool:
    """The question has no letter of the script in which most of the passage is written."""
    main = _scripts(passage).most_common(1)
    return bool(main) and main[0][0] not in _scripts(question)


def _scripts(text: str) -> Counter[str]:
    scripts = Counter[str]()
    for letter in filter(str.isalpha, text):
        name = unicodedata.name(letter, "").partition(" ")[0]
        # Bytes weigh scripts about evenly. Japanese mixes three.
        scripts["CJK" if name in ("HIRAGANA", "KATAKANA") else name] += len(letter.encode())
    return scripts
