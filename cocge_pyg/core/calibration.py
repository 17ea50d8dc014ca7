"""From scores to probabilities: a softmax of (score + bias on unseen pairs) / temperature."""

import math
from dataclasses import dataclass, replace

from cocge_pyg.errors import CocgeError


@dataclass(frozen=True, kw_only=True)
class Calibration:
    """``unseen_share`` is the share of unseen pairs that the other two are meant for. No bias favours neither kind."""

    bias: float = 0.0
    temperature: float = 1.0
    unseen_share: float = 0.5

    def for_share(self, share: float) -> "Calibration":
        """By Bayes' rule, another share only multiplies the odds of all unseen pairs."""
        if not 0 < share < 1:
            raise CocgeError(f"The unseen share is {share}. Give a number between 0 and 1, such as 0.2 for 20%.")
        shift = _log_odds(share) - _log_odds(self.unseen_share)
        return replace(self, bias=self.bias + self.temperature * shift, unseen_share=share)


def _log_odds(share: float) -> float:
    return math.log(share / (1 - share))
