"""From a network's scores to a plan: a doubly stochastic matrix P[position, job], by POPOCS."""

import numpy as np

from pocsnet.orders.decoding import best_order

BEAM = 256  # exact for up to ten jobs, and for longer blocks unless very little is ordered


def likeliest_order(plan: np.ndarray, precedes: np.ndarray) -> np.ndarray:
    """The valid order with the greatest product of `plan[t, order[t]]`."""
    return best_order(np.log(np.maximum(plan, 1e-30)), precedes, BEAM)[0]
