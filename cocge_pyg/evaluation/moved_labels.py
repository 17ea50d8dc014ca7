"""A run is evaluated on its own copy of the labels, so a table that names their new place must not hold others."""

from collections import Counter
from pathlib import Path

from cocge_pyg.config.settings import Config
from cocge_pyg.data.dataset import Dataset
from cocge_pyg.data.earlier_split import match_images, relocated
from cocge_pyg.data.sources import read_labels
from cocge_pyg.errors import CocgeError, listing


def located_by(table: Path, dataset: Dataset, config: Config) -> Dataset:
    """The run's ``dataset`` with its photos where the ``table`` has them. A table with other rows is refused."""
    cure = (
        "To score them, use cocge evaluate --labels. To say only where the run's images are, give --data their folder."
    )
    try:
        labels = read_labels(table, config.columns, config.images, config.label_form())
    except CocgeError as error:
        raise CocgeError(f"The labels in {table} differ from the run's. {cure} ({error})") from error
    kept, names = {image: pair for image, (pair, _) in dataset.rows().items()}, match_images(dataset, labels)
    # Of several copies, only one is matched. Before version 3, a stored split lacks held-out rows with a gap.
    given = Counter(entry.pair for entry in labels.entries if entry.image in names or all(entry.pair))
    differing = [e.image for e in labels.entries if e.image in names and e.pair != kept[names[e.image]]]
    if differing or given != Counter(kept.values()):
        differing += [entry.image for entry in labels.entries if entry.image not in names]
        differing += sorted(kept.keys() - names.values())
        raise CocgeError(f"The labels in {table} differ from the run's, for {listing(differing, 3)}. {cure}")
    return relocated(dataset, list(kept), labels.paths)[0]
