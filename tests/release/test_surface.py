from tests.release.surface import REFERENCE, SURFACE, reference, surface


def test_names_signatures_and_flags_are_the_released_ones():
    """Only add: a new name, or a new argument with a default. Then run ``python -m tests.release.surface``."""
    assert surface().splitlines() == SURFACE.read_text(encoding="utf-8").splitlines()


def test_the_reference_is_current():
    assert reference().splitlines() == REFERENCE.read_text(encoding="utf-8").splitlines()
