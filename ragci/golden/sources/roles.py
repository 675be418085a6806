"""The names that people and tools give to the columns of a test set, and what each may mean."""

import re
from functools import lru_cache

from ragci.model.golden_file import OPTIONAL_FIELDS

# Names are compared in lower case, without remarks in brackets, spaces or punctuation.
RIGHT = (
    "(?:expected|expectations?|reference|ref|groundtruths?|gt|gold|golden|correct|ideal|true|"
    "target|relevant|supporting|positive|required|annotated|expects?)"
)
_SOURCE = f"(?:{RIGHT}|source|evidence|context|wiki|wikipedia)"
_TEXT = "(?:context|ctx|passage|quote|chunk|snippet|excerpt|evidence|span|sentence|paragraph|text)"
_FILE = "(?:document|doc|file|pdf)s?(?:name|id|path|uri|url|title|link)?s?"
_MAYBE_FILE = "(?:source|url|uri|link|page|article|title|path|citation|reference|id)s?"
_MUST = f"(?:{RIGHT}|must|should|requires?|needs?|mandatory|answer|response|output|have|to)"
_NOT = (
    "(?:not|no|never|forbid(?:den|s)?|ban(?:ned)?|excluded?s?|avoid|prohibit(?:ed)?|"
    "disallow(?:ed)?|den(?:y|ied)|unwanted|unexpected|restricted|blocked|negative)"
)
_CONTAIN = "(?:contain|include|mention|say|match|appear|have)s?"
TERM = "(?:key)?(?:word|substring|string|term|phrase|token|entity|entitie)s?"
_FIGURES = "(?:key)?(?:values|numbers|figures|amounts)"
_REFUSE = "(?:refuse|refusal|abstain|abstention|decline|fallback|idk|noanswer)"
_OTHER = "(?:accepted|acceptable|alternative|alternate|alt|other|or)"
UNANSWERABLE = (
    "(?:un|non|not)answerable|outof(?:scope|domain|corpus|kb)|noanswer|nullquery|"
    f"(?:should|must|expects?|expected){_REFUSE}|refusal|abstain|abstention"
)
"""What people call a question that the documents don't answer."""
MAYBE_UNANSWERABLE = "negative|trap|offtopic|notfound|refuse|decline|impossible|oos|ood"
"""The same, but only as the kind of a question that lacks the passage which others have."""
NOT_IN_THE_DOCUMENTS = "not(?:found)?in(?:the)?(?:corpus|docs|documents?|kb|context)"
KIND = ".*(?:type|kind|category|class|label|tag|behaviou?r|expected|expectation|difficulty|set)s?"
BEHAVIOUR = ".*(?:behaviou?r|action|outcome)"
ANY_OF = ".*any(?:of)?|(?:anyof|either|acceptable).*"
"""A column whose quotes or documents each answer the question alone."""

ROLES = {
    "question": [
        "userinput",
        "question",
        "(?:user|inputs?|test|eval|original)?(?:question|querie|query)s?(?:text|string|str)?",
        "(?:user)?(?:input|prompt|message|request|instruction|utterance)s?(?:text)?|q",
        "inputs?(?:input|prompt|message)s?",
    ],
    "answer": [
        f"{RIGHT}+(?:outputs?)?(?:(?:answer|output|response|completion|result|reply)s?|value)"
        "(?:text)?",
        "groundtruth(?:content|summary|text)|(?:answer|generation)(?:gt|gold|groundtruth)",
        "(?:ground)?truths?|gt|(?:human|model|sample|best)answer",
        "(?:outputs?|long|final)?answers?(?:text)?",
        f"{RIGHT}s?|shortanswers?|a|solution|(?:{RIGHT}|key)(?:facts|points)",
    ],
    "quote": [
        f"{RIGHT}+(?:retrieved|retrieval)?{_TEXT}s?(?:text|list)?",
        f"(?:source|answer|exact)?(?!text|sentence|span|context|chunk){_TEXT}s?(?:text|list)?",
        f"(?:source|answer){_TEXT}s?|(?:context|chunk)s?(?:text|content)?|snippets?",
        f"{_SOURCE}*{_TEXT}{{2,3}}s?|{_SOURCE}*{_TEXT}s?(?:any|all)(?:of)?",
        f"(?:anyof|allof|either|acceptable){_TEXT}s?",
    ],
    "document": [
        f"{RIGHT}+(?:source)?{_FILE}",
        f"(?:evidence)?{_FILE}|corpusid",
        f"{RIGHT}+(?:source|url|uri|link|article|title)s?(?:id|name)?s?",
        f"retrievalgt|{RIGHT}*(?:{_FILE}|sources?)(?:any|all)(?:of)?",
        f"(?:anyof|allof|either|acceptable)(?:{_FILE}|sources?)",
    ],
    "alternatives": [f"{_OTHER}(?:{_TEXT}|{_FILE}|source)s?"],
    "page": [f"(?:{_SOURCE}|pdf|doc)?(?:page|pg)s?(?:num|number|no|nr|label|start)?s?"],
    "id": ["id", "(?:question|query|test|case|testcase|example|sample|request|q|u|uu)id"],
    "group": ["group"],
    "history": ["(?:inputs?)?(?:conversation|chat|message|dialog|dialogue)?history|conversation"],
    "conversation": ["(?:conversation|conv|dialog|dialogue|thread)id"],
    "inputs": ["inputs"],
    "accepted_answers": [
        f"{_OTHER}answers?|(?:answer)?aliases|anyof",
        f"{_MUST}*(?:{_CONTAIN}|{TERM}){{1,2}}(?:any|one)(?:of)?(?:{TERM})?",
    ],
    "must_contain": [
        f"{_MUST}*{_CONTAIN}(?:all)?(?:of)?(?:{TERM}|{_FIGURES}|facts)?",
        f"{_MUST}+(?:{TERM}|{_FIGURES})(?:all|inanswer)?|allof",
    ],
    "must_not_contain": [
        f"{_MUST}*{_NOT}{_MUST}?(?:{_CONTAIN}|{TERM}|{_FIGURES}){{1,2}}(?:any)?(?:of)?",
        f"{_MUST}*(?:forbid|forbidden|banned|excludes?|avoid)|(?:must|should)not|noneof",
    ],
    "must_pass": ["mustpass"],
    "forbidden_documents": [
        f"(?:forbid(?:den)?|banned|disallowed|prohibited|restricted)(?:{_FILE}|sources?)",
        f"(?:must|should)not(?:retrieve|return|cite)(?:{_FILE}|sources?)?",
    ],
    "unanswerable": [
        f"(?:is)?(?:impossible|{UNANSWERABLE})",
        f"(?:is|{_MUST})+(?:{_REFUSE}|{UNANSWERABLE})|{_REFUSE}(?:expected|required)?",
    ],
    "answerable": ["(?:is)?(?:answerable|in(?:scope|domain|corpus))|(?:has|should)(?:answer|find)"],
    "multi_hop": ["(?:is)?multihop"],
    "grade": ["grade"],
    "char_start": ["charstart"],
    "char_end": ["charend"],
}
"""For each role, patterns for its column's name, the likeliest first."""
ROLES |= {name: [name.replace("_", "")] for name in OPTIONAL_FIELDS if name not in ROLES}
OF_A_PASSAGE = ("quote", "document", "page", "alternatives")
"""These may have numbered columns, such as `quote 2`."""
FIELD_OF = {"answer": "reference_answer", "answerable": "unanswerable"}
FIELD_OF |= dict.fromkeys(OF_A_PASSAGE, "required_passages")
"""The field of a case that a role fills, where their names differ."""
IN_A_PASSAGE = {
    "quote": [
        f"(?:{_SOURCE}|answer|chunk|passage|paragraph|page)?(?:text|content)|fact|{_TEXT}s?",
        *ROLES["quote"],
    ],
    "document": [f"{_SOURCE}?{_FILE}"],
    "page": ROLES["page"],
    "grade": ["grade|relevance(?:label|grade)?|(?:is)?(?:relevant|supporting|selected)"],
    "char_start": ["charstart|start(?:index|char|offset)?"],
    "char_end": ["charend|end(?:index|char|offset)?"],
}
"""The same for the fields of an object that describes one passage."""

UNSURE = (
    f"{_SOURCE}*(?:{_FILE}|{_MAYBE_FILE})(?:name|id|title|url)?s?|text|content|support|"
    f"{RIGHT}*(?:chunk|passage|node)ids?|{RIGHT}s?|pos"
)
"""A column that may hold documents, quotes or mere labels. Its values decide."""
WRAPPER = (
    "evalsample|(?:additional)?metadata|customcolumnkeyvalues|meta|inputs|outputs|vars|item|"
    f"{RIGHT}outputs|expectations"
)
"""An object whose fields belong to the row."""
BOOKKEEPING = "(?:created|updated|modified|generated)(?:at)?|.*(?:dataset|run|trace)id"
RETRIEVED = "(?:retrieved|retrieval|actual|predicted)(?:context|chunk|passage|doc|document)s?"
REPLY = "(?:outputs?)?(?:response|output|completion|reply)|outputs?result"
GENERATED = "(?:actual|generated|predicted|llm|rag|bot|system|model)(?:answer|output|response)s?"
MAYBE_RETRIEVED = "(?:context|passage|chunk|document|source)s?"
OUTPUT = f"{RETRIEVED}|{REPLY}|answer|result|prediction|{GENERATED}"
"""What some pipeline once said or found."""
NAMED = (
    "(?!answernote).*"
    "(?:id|type|date|name|category|topic|note|comment|description|section|heading|lang|language)s?"
)
"""A column that no message should offer as the quotes or the answers."""
NOT_QUOTES = f".*(?:negative|distractor|irrelevant|wrong|forbid|title).*|neg|{OUTPUT}|{NAMED}"
"""A column whose text may be in the corpus, and is not what answers the question."""
ABOUT_QUOTES = f".*(?:{_TEXT}|substring|needle|anchor|citation).*"
ASSERTIONS = r"assert(?:ions)?|expected\d*"
"""promptfoo's checks."""
STYLES = ("synthesizer_name", "evolution_type")
"""Where ragas says that a question is multi-hop."""
NOT_ANSWERS = f"{NAMED}|metadata.*|(?:actual|generated|predicted|llm|rag|bot|system).*"
RUN_METRIC = (
    ".*(?:faithfulness|relevancy|hallucination|correctness|adherence|precision|recall|latency|"
    "rouge|bleu|ndcg|contextrelevance|answerrelevance).*|groundedness|f1|mrr"
)
"""A score that only a pipeline's output can have."""
METRIC = f"{RUN_METRIC}|.*(?:score|groundedness|coherence|fluency|similarity)"


@lru_cache(4096)
def spellings(path: str) -> tuple[str, str]:
    """A column's whole path and its last part, as patterns see them."""
    whole, last = (re.sub(r"\([^()]*\)|[\W_]", "", name.lower()) for name in (path, leaf(path)))
    return whole, last


def leaf(path: str) -> str:
    """`topic` of `metadata.topic`. A heading such as `ref._no.` is not a path."""
    nested = re.fullmatch(r"(?:\w+\.|metadata:)+([^\W\d_][^.]*)", path)
    return nested[1] if nested else path


def is_named(path: str, pattern: str) -> bool:
    return any(len(name) < 60 and re.fullmatch(pattern, name) for name in spellings(path))


def rank(path: str, patterns: list[str]) -> int | None:
    """The first of the patterns that the name fits."""
    return next((at for at, pattern in enumerate(patterns) if is_named(path, pattern)), None)


@lru_cache(4096)
def role_of(path: str) -> str | None:
    return next((role for role, names in ROLES.items() if rank(path, names) is not None), None)


def is_heading(cell: str) -> bool:
    return 1 < len(cell) < 60 and cell[-1] not in "?.!" and role_of(cell) is not None
