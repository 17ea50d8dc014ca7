from tests.release.reference import REFERENCE, reference


def test_the_reference_is_current():
    """Write it again with ``python -m tests.release.reference``. What its diff removes, users' programs lose."""
    assert reference().splitlines() == REFERENCE.read_text(encoding="utf-8").splitlines()
