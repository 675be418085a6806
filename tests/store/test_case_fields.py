import pytest
from msgspec.structs import replace

from ragci.engine.dataset import question_key
from ragci.errors import InputError
from ragci.model.case import Turn
from ragci.model.golden_file import case_from_row, case_to_row, unused_fields

PLAIN = {"id": "q", "question": "And on Windows?"}


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        (
            "history",
            [{"Role": "Human", "content": "Hi", "at": 3}],
            (Turn("user", "Hi", {"at": 3}),),
        ),
        ("history", [], ()),
        ("Inputs", {"tenant": 7}, {"tenant": 7}),
        ("accepted_answers", ["forty-two", 42], ("forty-two", "42")),
        ("Must contain", "30 days", ("30 days",)),
        ("must_not_contain", None, ()),
        ("Must pass", "Yes", True),
        ("must_pass", "false", False),
        ("forbidden_documents", "hr/**", ("hr/**",)),
    ],
)
def test_optional_fields_are_read_as_people_type_them(name, typed, value):
    case = case_from_row("here", PLAIN | {name: typed})
    assert getattr(case, name.lower().replace(" ", "_")) == value
    assert case.extra == {}
    assert case_from_row("here", case_to_row(case)) == case
    assert question_key(case) == question_key(case_from_row("here", PLAIN))
    assert unused_fields([case]) == []


def test_alternatives_are_read_and_written_like_passages():
    other = {"doc_id": "b.md", "text": "Also here.", "page": 2, "grade": 2}
    row = PLAIN | {"required_passages": [{"doc_id": "a.md", "alternatives": [other]}]}
    case = case_from_row("here", row)
    assert case.required_passages[0].alternatives[0].extra == {"page": 2}
    assert case_to_row(case) == row
    with pytest.raises(InputError, match="blank"):
        case_from_row(
            "here", PLAIN | {"required_passages": [other | {"alternatives": [{"text": ""}]}]}
        )


@pytest.mark.parametrize(
    "other",
    [
        {"history": "edited in May"},
        {"history": [{"role": "reviewer", "content": "checked"}]},
        {"inputs": ["a.pdf"]},
        {"accepted_answers": [1041, 1187]},
        {"must_contain": True},
        {"must_pass": "before release 2"},
        {"forbiden_documents": ["hr/**"]},
    ],
)
def test_a_name_used_for_something_else_is_kept_and_not_used(other):
    case = case_from_row("here", PLAIN | other)
    assert replace(case, extra={}) == case_from_row("here", PLAIN)
    assert case_to_row(case) == PLAIN | other
    assert "is not used on 1 of the cases" in unused_fields([case])[0]


def test_an_edited_field_replaces_what_was_typed():
    case = case_from_row("here", PLAIN | {"Must contain": "old", "inputs": {"a": 1}})
    edited = replace(case, must_contain=("new",), inputs={})
    assert case_from_row("here", case_to_row(edited)).must_contain == ("new",)
    assert case_to_row(edited).keys() == {"id", "question", "must_contain"}
