"""Recognises an answer that declines to answer."""

import re
import unicodedata
from collections.abc import Sequence

from ragci.config.settings import MetricsSettings
from ragci.model.item import Item
from ragci.record import fingerprint

_NOT = r"(?: not|n't|not)"
_SOURCE = r"(?:documents?|context|passages?|sources?|texts?|information|knowledge base|results)"
_BUILT_IN = (
    rf"\bi(?: \w+ly)? (?:do|did){_NOT}(?: \w+ly)? (?:know|have|see|find|possess)\b",
    rf"\bi(?: \w+ly)? (?:can?|could|won|will){_NOT}(?: \w+ly| be able to)? "
    r"(?:answer|help(?! but)|assist|find|provide|say|tell|determine|give|locate|explain|confirm"
    r"|advise|do that)",
    rf"\bwe (?:do|can?|could){_NOT} (?:know|answer|(?:have|find) (?:\w+ ){{0,2}}information)",
    r"\bi(?: am|'m| was)(?: un|(?: not|n't) )(?:able|sure|aware|certain)\b",
    r"\b(?:i have|there is|there's|i found) no (?:\w+ ){0,2}(?:information|idea|mention|answer)",
    rf"\b{_SOURCE}(?: \w+){{0,2}} (?:does|do|did){_NOT}(?: \w+ly| seem to)? "
    r"(?:contain|mention|say|answer|specify|provide|include|state|cover|address)",
    rf"\b(?:not|isn't)(?: \w+ly)?(?: \w+ed| found| available)? in the(?: \w+){{0,2}} {_SOURCE}",
    r"\b(?:not enough|insufficient|no relevant) (?:information|context|documents?|results)\b",
    r"\bcannot be (?:answered|determined)\b|\bunable to (?:answer|find|help|assist)\b",
    r"^\W*(?:sorry\W+)?(?:no (?:answer|information|results?|documents?)\b[\w ]{0,16}|unanswerable"
    r"|sorry|empty response|not found|n/a|(?:don't|do not) know|no idea)\W*$",
    r"\b(?:weiß ich nicht|ich weiß (?:es )?nicht|keine informationen|nicht beantworten)",
    r"\b(?:je ne sais pas|je n'ai pas (?:d'|cette |trouvé)|je ne peux pas (?:répondre|vous aider))",
    r"\b(?:no lo sé|no tengo (?:esa )?información|no puedo (?:responder|ayudar))",
    r"\b(?:não sei|não tenho (?:essa )?informaç|não posso (?:responder|ajudar)|я не знаю)",
    r"我不知道|无法回答|無法回答|没有相关信息|わかりません|分かりません|お答えできません",
    r"لا أعرف|لا أعلم",
)
_BUT = r"\b(?:but|however|although|though|nevertheless|that said)\b"
_CLAUSE_END = re.compile(rf"[.!?؟](?= )|。|{_BUT}")
_COURTESY = re.compile(
    r"^\W*$|\b(?:sorry|apolog|unfortunately|afraid|thank|hi\b|hello|question|searched|leid|désolé"
    r"|siento|desculp|извин)|抱歉|对不起|申し訳|すみません|عذر|آسف"
)
_OFFER = re.compile(
    r"\b(?:you (?:can|could|may|might)|if you|please|contact|try|check|feel free|recommend|suggest"
    r"|happy|glad|help|only)\b"
)
_MOST_OTHER_CHARS = 100


class Declines:
    """Tells whether a text declines. Any answer that holds one of `phrases` does."""

    def __init__(self, phrases: Sequence[str] = (), built_in: bool = True) -> None:
        self._phrases, self._built_in = sorted(set(filter(None, map(plain, phrases)))), built_in
        is_default = built_in and not self._phrases
        self.definition = "" if is_default else f";{fingerprint(self._phrases, built_in)[:8]}"
        """Added to the definition of a metric that looks for declines."""

    @classmethod
    def of_settings(cls, settings: MetricsSettings) -> "Declines":
        return cls(settings.decline_phrases, settings.built_in_declines)

    def of(self, item: Item) -> bool:
        """The adapter's own mark counts before the text. An empty answer always declines."""
        is_marked = item.declined is not None and item.said.strip()
        return bool(item.declined) if is_marked else self(item.said)

    def __call__(self, answer: str) -> bool:
        text = plain(answer)
        if not text.strip(" .…") or any(phrase in text for phrase in self._phrases):
            return True
        found = re.search("|".join(_BUILT_IN), text[:600]) if self._built_in else None
        if found is None or text[1 : found.start()].endswith(('"', "“")):
            return False
        before, after = text[: found.start()], text[found.end() :]
        *earlier, _ = _CLAUSE_END.split(before)
        if not all(map(_COURTESY.search, earlier)) or before.startswith(("although", "while")):
            return False
        # Anything after a `but`, or a long sequel, is an answer after all. An offer of help is not.
        _, *later = _CLAUSE_END.split(after)
        buts = (after[but.end() :][:40] for but in re.finditer(_BUT, after))
        others = (
            clause for clause in later if not (_OFFER.search(clause) or _COURTESY.search(clause))
        )
        return all(map(_OFFER.search, buts)) and sum(map(len, others)) <= _MOST_OTHER_CHARS


def plain(text: str) -> str:
    """The text in lower case and one Unicode form, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().replace("’", "'").split())
