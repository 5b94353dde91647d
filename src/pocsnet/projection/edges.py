"""The part of a sweep that both geometries share: one pass over the edges.

A push of s on a job moves its expected position by s times its `give`. Each violated edge, in turn,
pushes its two jobs apart, equally hard, until they are one position from each other.
"""

import numpy as np

from pocsnet.jit import fused

# Keeps the step finite between two jobs that cannot move. No job that can move has less give.
LEAST_GIVE = 1e-3


@fused
def push_apart(
    edges: np.ndarray, mean: np.ndarray, give: np.ndarray, push: np.ndarray, steps: np.ndarray
) -> None:
    """Write each job's total `push`, and each edge's share of it into `steps`."""
    for job in range(len(push)):
        push[job] = 0.0
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        shortfall = 1 + (mean[a] + give[a] * push[a]) - (mean[b] + give[b] * push[b])
        steps[edge] = 0.0
        if shortfall > 0:
            steps[edge] = shortfall / max(give[a] + give[b], LEAST_GIVE)
            push[a] -= steps[edge]
            push[b] += steps[edge]


@fused
def push_apart_backward(
    edges: np.ndarray,
    give: np.ndarray,
    push: np.ndarray,
    steps: np.ndarray,
    grad_push: np.ndarray,
    grad_mean: np.ndarray,
    grad_give: np.ndarray,
) -> None:
    """Write `grad_mean` and `grad_give`, undoing `push` and using up `grad_push` on the way."""
    for job in range(len(push)):
        grad_mean[job] = grad_give[job] = 0.0
    for edge in range(len(edges) - 1, -1, -1):
        if steps[edge] > 0:
            a, b = edges[edge, 0], edges[edge, 1]
            grad_shortfall = (grad_push[b] - grad_push[a]) / max(give[a] + give[b], LEAST_GIVE)
            for job, sign in ((a, 1.0), (b, -1.0)):
                grad_mean[job] += sign * grad_shortfall
                grad_give[job] += sign * grad_shortfall * push[job]
                grad_push[job] += sign * grad_shortfall * give[job]
                push[job] += sign * steps[edge]
