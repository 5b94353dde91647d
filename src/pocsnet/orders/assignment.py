"""The best valid order by way of the assignment problem, which ignores the edges. Needs SciPy."""

import numpy as np

from pocsnet.orders.decoding import best_order
from pocsnet.orders.metrics import violations
from pocsnet.orders.structure import structure

BRANCH_WORK = 1 << 23  # over n^2, how many assignments `_branch` may solve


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


def _narrow(allowed: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Forbid what leaves no position for a job's predecessor or successor."""
    position, (before, after) = np.arange(len(allowed))[:, None], edges.T
    while True:
        first, last = allowed.argmax(axis=0), len(allowed) - 1 - allowed[::-1].argmax(axis=0)
        np.maximum.at(first, after, first[before] + 1)
        np.minimum.at(last, before, last[after] - 1)
        allowed, wider = allowed & (first <= position) & (position <= last), allowed
        if np.array_equal(allowed, wider):
            return allowed


def _branch(scores: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray | None, bool]:
    """Seek any valid order that avoids -inf. Return it or None, and whether none can exist.

    Depth first: where the best assignment breaks an edge, split the earlier job's positions.
    """
    pending = [scores > -np.inf]
    for _ in range(BRANCH_WORK // scores.size):
        if not pending:
            break
        allowed = _narrow(pending.pop(), edges)
        assignment = best_assignment(np.where(allowed, scores, -np.inf))
        if assignment is None:
            continue
        before, after = assignment.argsort()[edges.T]
        worst = (before - after).argmax()
        if before[worst] < after[worst]:
            return assignment, False
        job, cut = edges[worst, 0], (before[worst] + after[worst]) // 2 + 1
        early, late = allowed.copy(), allowed
        early[cut:, job] = late[:cut, job] = False
        pending += [late, early]
    return None, not pending


def guided_order(
    scores: np.ndarray, precedes: np.ndarray, beam: int
) -> tuple[np.ndarray | None, bool]:
    """As `best_order`, for orders that may be wide. None if no order was found that avoids -inf.

    If the best assignment within the windows is valid, nothing beats it. Otherwise its prices
    tighten the bound that ranks the beam; they change every order's total by the same amount.
    """
    order, position = structure(precedes), np.arange(len(scores))[:, None]
    scores = np.where((order.first <= position) & (position < order.stop), scores, -np.inf)
    assignment = best_assignment(scores)
    if assignment is None or not violations(assignment, precedes):
        return assignment, True
    best, exact = best_order(scores - _position_prices(scores, assignment)[:, None], precedes, beam)
    if np.isfinite(scores[position[:, 0], best]).all():
        return best, exact
    return (None, True) if exact else _branch(scores, np.argwhere(order.reduction))
