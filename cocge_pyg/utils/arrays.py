"""Feature matrices as programs hold them: tensors, arrays of any layout, frames and lists."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cocge_pyg.errors import CocgeError, reason

_MOST_ROUNDING = 0.05
_NEGLIGIBLE_SPREAD = 1e-4


def feature_matrix(features: Any) -> Tensor:
    """``[N, F]`` in float32 and finite. A tensor stays on its device."""
    given = features.detach() if isinstance(features, Tensor) else _from_array(features)
    if given.dim() != 2:
        raise CocgeError(f"The features have the shape {tuple(given.shape)}. Give [N, F]: a row for each sample.")
    matrix = given.float()
    for row in (~matrix.isfinite().all(dim=1)).nonzero()[:1, 0].tolist():
        if given[row].isfinite().all():
            raise CocgeError(f"Row {row} of the features has a value too large for float32. Scale the features down.")
        raise CocgeError(f"Row {row} of the features has a NaN or infinite value. Replace it, or remove the row.")
    return matrix


def training_matrix(features: Any) -> Tensor:
    """As :func:`feature_matrix`, but a column whose differences float32 would round away is an error."""
    given = features.detach() if isinstance(features, Tensor) else _from_array(features)
    matrix = feature_matrix(given)
    if given.dtype in (torch.float64, torch.int32, torch.int64) and len(given) > 1 and given.numel():
        exact = given.double()
        spread, rounding = exact.std(dim=0), (exact - matrix).std(dim=0)
        # A column that is all but constant, such as a saturated probability, has nothing to lose.
        varies = spread > _NEGLIGIBLE_SPREAD * spread[spread > 0].median()
        for column in (varies & (rounding > _MOST_ROUNDING * spread)).nonzero()[:1, 0].tolist():
            raise CocgeError(
                f"Column {column} of the features varies by {spread[column]:.3g} around {exact[:, column].mean():.3g}, "
                "which float32 cannot hold. Subtract each column's mean, and subtract the same when you predict."
            )
    return matrix


def _from_array(features: Any) -> Tensor:
    try:
        array = np.asarray(features)
        # The copy also mends what torch refuses: negative strides, foreign byte order and read-only memory.
        return torch.from_numpy(np.array(array, np.float32 if array.dtype == np.float32 else np.float64, order="C"))
    except (TypeError, ValueError) as error:
        raise CocgeError(
            f"The features are not all numbers ({reason(error)}). Give rows of equal length, with no text or gaps."
        ) from error
