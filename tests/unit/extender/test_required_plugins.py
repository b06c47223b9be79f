"""The agent joins the plugins that a pod already requires, wherever NRI's validator would look."""

import pytest

from moorage_scheduler_extender.required_plugins import REQUIRED_PLUGINS, requiring_agent


@pytest.mark.parametrize(
    ("listed", "required"),
    [
        ("", '["moorage"]'),
        ("null", '["moorage"]'),
        ('["theirs"]', '["theirs","moorage"]'),
        ("[one, two]", '["one","two","moorage"]'),
        ("- one\n- two\n", '["one","two","moorage"]'),
    ],
)
def test_the_users_plugins_are_kept_in_any_spelling(listed, required):
    assert requiring_agent({REQUIRED_PLUGINS: listed}) == {REQUIRED_PLUGINS: required}


@pytest.mark.parametrize(
    "listed", ["[moorage]", "theirs", "[open", "{a: b}", "[" * 100_000], ids=len
)
def test_a_list_that_has_the_agent_or_cannot_be_read_is_left_as_it_is(listed):
    assert requiring_agent({REQUIRED_PLUGINS: listed}) == {}


def test_lists_that_take_precedence_get_the_agent_too():
    pod, container = f"{REQUIRED_PLUGINS}/pod", f"{REQUIRED_PLUGINS}/container.main"
    assert requiring_agent({pod: "[]", container: "[theirs]", "other": "[]"}) == {
        REQUIRED_PLUGINS: '["moorage"]',
        pod: '["moorage"]',
        container: '["theirs","moorage"]',
    }
