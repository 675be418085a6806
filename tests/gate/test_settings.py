from typing import get_args, get_type_hints

import pytest

from ragci.config.settings import Role, Settings, role_of


def test_every_section_says_what_it_means_for_a_comparison():
    hints = get_type_hints(Settings, include_extras=True)
    unmarked = [
        name
        for name, hint in hints.items()
        if not any(isinstance(mark, Role) for mark in get_args(hint))
    ]
    # A new key in these two makes runs incomparable, until it is given another role.
    assert unmarked == ["corpus", "metrics"]


@pytest.mark.parametrize(
    ("key", "role"),
    [
        ("corpus.sample", Role.MEASURE),
        ("adapter.index.anything", Role.PIPELINE),
        ("gate.min_effect", Role.RULE),
        ("gate.run", Role.FREE),
        ("metrics.custom.mine._target_", Role.FREE),
        ("gate.key_of_a_newer_version", Role.FREE),
    ],
)
def test_a_key_has_its_own_role_or_its_sections(key, role):
    assert role_of(key) is role
