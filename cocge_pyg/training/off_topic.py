"""Fit a run's off-topic detector."""

from cocge_pyg.nn.off_topic import OffTopicDetector
from cocge_pyg.tasks.inputs import ImageInputs, Inputs
from cocge_pyg.tasks.token_inputs import TokenInputs

_MOST_IMAGES = 1024


def fit_detector(train: Inputs, val: Inputs | None) -> OffTopicDetector | None:
    """On the features as they are now. The validation split, if there is one, sets the threshold."""
    parts = [inputs for inputs in (train, val) if inputs is not None]
    # A backbone that learns must see the images again for every kept epoch, so a sample has to do.
    samples = [
        inputs.sample(_MOST_IMAGES) if isinstance(inputs, ImageInputs | TokenInputs) else inputs for inputs in parts
    ]
    return OffTopicDetector.fit(*(inputs.all_features() for inputs in samples))
