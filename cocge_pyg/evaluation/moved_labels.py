"""A run is evaluated on its own copy of the labels, so a table that names their new place must not hold others."""

from pathlib import Path

from cocge_pyg.config.settings import Config
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.sources import read_labels
from cocge_pyg.errors import CocgeError, listing


def check_same_labels(dataset: Dataset, table: Path, config: Config) -> None:
    """Refuse a ``table`` whose rows are not those of ``dataset``, the run's copy."""
    cure = (
        "To score them, use cocge evaluate --labels. To say only where the run's images are, give --data their folder."
    )
    try:
        entries = read_labels(table, config.columns, config.images, config._label_form()).entries
    except CocgeError as error:
        raise CocgeError(f"The labels in {table} differ from the run's. {cure} ({error})") from error
    everything = dataset.merged().train
    given, kept = (
        {(entry.image, entry.pair) for entry in entries},
        set(zip(everything.images, everything.labels, strict=True)),
    )
    given -= {row for row in given - kept if not all(row[1])}  # Held-out rows with a gap were left out.
    if differing := sorted({image for image, _ in given ^ kept}):
        raise CocgeError(f"The labels in {table} differ from the run's, for {listing(differing, 3)}. {cure}")
