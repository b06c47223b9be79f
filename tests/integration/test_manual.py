"""The README, the tutorial and the how-to pages that need no cluster, run as they are written."""

import pytest

from tests.infra import kubernetes
from tests.support import manual


@pytest.mark.parametrize("page", manual.ELSEWHERE)
def test_a_page_does_what_it_shows_twice_in_a_row(page, tmp_path):
    manual.follow(page, tmp_path, [kubernetes.program("kubectl")])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\nfalse\ntrue\n```", "stopped in"),
        ("```sh\ntrue   # exits with 1\n```", "stopped in"),
        ("```sh\nmkdir once\n```", "stopped in"),
        ("```sh\nsleep 60 &\n```", "leaves a process running"),
        ("```sh\necho a; echo b\n```\n```text\nb\na\n```", "shows"),
        ("```console\n$ true\n```", "does not say why"),
    ],
)
def test_a_page_that_is_wrong_fails(text, complaint, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError, match=complaint):
        manual.follow(tmp_path / "page.md", tmp_path, [])
