"""The CUDA backend: fused Triton kernels behind `pocsnet.layers.backend.Backend`."""

import torch

from pocsnet.layers.gpu.launching import may_have_failed
from pocsnet.layers.gpu.order import order_backward, order_forward, order_memo_size
from pocsnet.layers.gpu.polytope import polytope_backward, polytope_forward, polytope_memo_size

__all__ = [
    "may_have_failed",
    "order_backward",
    "order_forward",
    "order_memo_size",
    "polytope_backward",
    "polytope_forward",
    "polytope_memo_size",
    "working_dtype",
]


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """The caller's own. Kernels that need float64 widen in registers."""
    return dtype
