"""The terms that BM25 indexes: words, without stop words, stemmed."""

import threading

from ragci.core.errors import InputError
from ragci.text.tokens import words


class Analyzer:
    def __init__(self, language: str) -> None:
        import Stemmer
        from bm25s.tokenization import Tokenizer

        code = language.lower().replace("_", "-").partition("-")[0]
        try:
            self._stemmer = Stemmer.Stemmer(code)
        except KeyError:
            if not (code.isascii() and code.isalpha() and len(code) == 2):
                raise InputError(
                    f"adapter.index.language: {language!r} is not an ISO 639-1 code, such as en."
                ) from None
            self._stemmer = None
        # Arabic glues articles and prepositions to its words, so it is stemmed in any corpus.
        self._arabic_stemmer = Stemmer.Stemmer("ar")
        try:
            stop_words = Tokenizer(stopwords=code).stopwords
        except ValueError:
            stop_words = ()
        self._terms: dict[str, str] = dict.fromkeys(stop_words, "")
        self._stemming = threading.Lock()

    def terms(self, text: str) -> list[str]:
        known = self._terms
        return [
            t for word in words(text) if (t := known[word] if word in known else self._stem(word))
        ]

    def _stem(self, word: str) -> str:
        stemmer = self._arabic_stemmer if "\u0621" <= word[0] <= "\u064a" else self._stemmer
        with self._stemming:
            term: str = stemmer.stemWord(word) if stemmer else word
        self._terms[word] = term
        return term
