import pytest

from tests.infra import browser, consoles


@pytest.fixture(scope="module")
def chromium():
    """While it runs, no other event loop can start in this thread."""
    with browser.browser() as launched:
        yield launched


@pytest.fixture
def page(chromium):
    with consoles.page_of(chromium) as page:
        yield page
