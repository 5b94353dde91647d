"""The best valid order by way of the assignment problem, which ignores the edges. Needs SciPy."""

import numpy as np

from pocsnet.orders.decoding import best_order
from pocsnet.orders.metrics import violations
from pocsnet.orders.structure import structure


def best_assignment(scores: np.ndarray) -> np.ndarray | None:
    """Equation (10) of the paper, or None if every order meets a score of -inf."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    try:
        return linear_sum_assignment(scores, maximize=True)[1]
    except ValueError:
        return None


def _position_prices(scores: np.ndarray, assignment: np.ndarray) -> np.ndarray:
    """Dual prices, at which every job likes its assigned position best (Bellman and Ford)."""
    gains = scores[:, assignment] - scores[np.arange(len(scores)), assignment]
    prices = np.zeros(len(scores))
    for _ in scores:
        prices, previous = (gains + prices).max(axis=1), prices
        if np.array_equal(prices, previous):
            break
    return prices


def guided_order(
    scores: np.ndarray, precedes: np.ndarray, beam: int
) -> tuple[np.ndarray | None, bool]:
    """As `best_order`, for orders that may be wide. None if no assignment avoids -inf.

    If the best assignment within the windows is valid, nothing beats it. Otherwise its prices
    tighten the bound that ranks the beam; they change every order's total by the same amount.
    """
    order, position = structure(precedes), np.arange(len(scores))[:, None]
    scores = np.where((order.first <= position) & (position < order.stop), scores, -np.inf)
    assignment = best_assignment(scores)
    if assignment is None or not violations(assignment, precedes):
        return assignment, True
    return best_order(scores - _position_prices(scores, assignment)[:, None], precedes, beam)
