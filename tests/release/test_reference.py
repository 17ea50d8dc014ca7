import pytest

from tests.release.reference import PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_reference_is_current(page):
    """Write it again with ``python -m tests.release.reference``. What its diff removes, users' programs lose."""
    assert PAGES[page]().splitlines() == page.read_text(encoding="utf-8").splitlines()
