"""Seven ways to let the jobs of a block see one another, for blocks of any length.

An encoder is built from a `Shape`, and maps jobs [B, n, width] and their `Links` to new jobs of the
same shape. What it computes for a block does not depend on the padding.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pocsnet.model.inputs import NEIGHBOURS
from pocsnet.training.recipe import HEADS, Encoder

PAIR_WIDTH = 24


class Shape(NamedTuple):
    width: int
    depth: int
    relation_bytes: int
    dropout: float


class Links(NamedTuple):
    """How the jobs hang together; `pocsnet.model.inputs.Inputs` describes the last three."""

    present: Tensor  # float [B, n, 1]: 0 on padding
    precedes: Tensor
    neighbours: Tensor
    relations: Tensor


def block_mean(jobs: Tensor, links: Links) -> Tensor:
    weights = links.present / links.present.sum(1, keepdim=True)
    return weights.transpose(1, 2) @ jobs


def pick(jobs: Tensor, chosen: Tensor) -> Tensor:
    """Return `jobs[b, chosen[b, i, k]]`, with the k picks of each job side by side.

    A pick past either end of its tile continues in the tiles beside it.
    """
    count, length, width = jobs.shape
    first = torch.arange(count, device=jobs.device)[:, None, None] * length
    rows = jobs.reshape(-1, width).index_select(0, (chosen + first).reshape(-1))
    return rows.reshape(count, length, -1)


class Residual(nn.Module):
    """`depth` layers, each of which adds what it gathers about a job to that job."""

    def __init__(self, layer: Callable[[Shape], nn.Module], shape: Shape) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(shape.width) for _ in range(shape.depth))
        self.layers = nn.ModuleList(layer(shape) for _ in range(shape.depth))
        self.outputs = nn.ModuleList(
            nn.Sequential(nn.ReLU(), nn.Linear(shape.width, shape.width), nn.Dropout(shape.dropout))
            for _ in range(shape.depth)
        )

    def forward(self, jobs: Tensor, links: Links) -> Tensor:
        for norm, layer, output in zip(self.norms, self.layers, self.outputs, strict=True):
            jobs = jobs + output(layer(norm(jobs), links))
        return jobs


class Pooling(nn.Module):
    """A perceptron on each job and the mean of its block."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.own = nn.Linear(shape.width, shape.width)
        self.block = nn.Linear(shape.width, shape.width, bias=False)

    def forward(self, jobs: Tensor, links: Links) -> Tensor:
        return self.own(jobs) + self.block(block_mean(jobs, links))


class Convolution(nn.Module):
    """Five jobs at a time along the input order."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.filter = nn.Conv1d(shape.width, shape.width, 5, padding=2)

    def forward(self, jobs: Tensor, links: Links) -> Tensor:
        return self.filter((jobs * links.present).transpose(1, 2)).transpose(1, 2)


class Recurrence(nn.Module):
    """One pass along the input order, and one against it that starts before the padding."""

    def __init__(self, cell: Callable[..., nn.Module], shape: Shape) -> None:
        super().__init__()
        self.along = cell(shape.width, shape.width // 2, batch_first=True)
        self.against = cell(shape.width, shape.width // 2, batch_first=True)

    def forward(self, jobs: Tensor, links: Links) -> Tensor:
        present = links.present.long()
        mirror = present.sum(1, keepdim=True) - present.cumsum(1)
        backwards = pick(self.against(pick(jobs, mirror))[0], mirror)
        return torch.cat([self.along(jobs)[0], backwards], -1)


class GraphConvolution(nn.Module):
    """Kipf and Welling's normalised sums, over a job's ancestors and over its descendants."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.mix = nn.Linear(3 * shape.width, shape.width)

    def forward(self, jobs: Tensor, links: Links) -> Tensor:
        edges = links.precedes.to(jobs.dtype)
        degrees = (1 + edges.sum(2, keepdim=True)) * (1 + edges.sum(1, keepdim=True))
        edges = edges / degrees.sqrt()
        return self.mix(torch.cat([jobs, edges @ jobs, edges.transpose(1, 2) @ jobs], -1))


class Neighbourhood(nn.Module):
    """GraphSAGE with a fixed number of neighbours, so that a job costs the same in any block."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.message = nn.Linear(shape.width, shape.width // 4)
        self.heard = nn.Linear(NEIGHBOURS * (shape.width // 4), shape.width, bias=False)
        self.own = Pooling(shape)

    def forward(self, jobs: Tensor, links: Links) -> Tensor:
        heard = pick(self.message(jobs).relu(), links.neighbours)
        return self.own(jobs, links) + self.heard(heard)


class Attention(nn.Module):
    """A transformer layer in which what is known of a pair sways both attention and message."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.width
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.bias = nn.Linear(PAIR_WIDTH, HEADS)
        self.output = nn.Linear(width + HEADS * PAIR_WIDTH, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(shape.dropout)
        self.scale = (width // HEADS) ** -0.5

    def forward(self, jobs: Tensor, pairs: Tensor, absent: Tensor) -> Tensor:
        count, length, _ = jobs.shape
        projected = self.project(jobs).reshape(count, length, 3, HEADS, -1)
        query, key, value = projected.permute(2, 0, 3, 1, 4).contiguous().unbind(0)
        logits = query @ key.transpose(2, 3) * self.scale + self.bias(pairs).permute(0, 3, 1, 2)
        weights = (logits + absent).softmax(-1).to(value.dtype)
        heard = [(weights @ value).transpose(1, 2), weights.transpose(1, 2) @ pairs]
        jobs = jobs + self.dropout(self.output(torch.cat(heard, -1).reshape(count, length, -1)))
        return jobs + self.dropout(self.feed(jobs))


class Transformer(nn.Module):
    """Attention between all pairs of jobs. It is blind to the input order."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.relation_bytes = shape.relation_bytes
        self.pairs = nn.Sequential(
            nn.Linear(2 + 8 * shape.relation_bytes, 64),
            nn.ReLU(),
            nn.Linear(64, PAIR_WIDTH),
        )
        self.layers = nn.ModuleList(Attention(shape) for _ in range(shape.depth))

    def forward(self, jobs: Tensor, links: Links) -> Tensor:
        order = links.precedes.to(jobs.dtype)
        facts = [order[..., None], order.transpose(1, 2)[..., None]]
        if self.relation_bytes:
            places = 2.0 ** -torch.arange(8, device=jobs.device)
            shifted = (links.relations.float()[..., None] * places).floor().flatten(3)
            facts.append((shifted - 2 * (shifted / 2).floor()).to(jobs.dtype))
        pairs = self.pairs(torch.cat(facts, -1))
        absent = (links.present.transpose(1, 2)[:, None] - 1) * 1e4
        for layer in self.layers:
            jobs = layer(jobs, pairs, absent)
        return jobs


ENCODERS: dict[Encoder, Callable[[Shape], nn.Module]] = {
    Encoder.MLP: partial(Residual, Pooling),
    Encoder.CONV: partial(Residual, Convolution),
    Encoder.LSTM: partial(Residual, partial(Recurrence, nn.LSTM)),
    Encoder.GRU: partial(Residual, partial(Recurrence, nn.GRU)),
    Encoder.GCN: partial(Residual, GraphConvolution),
    Encoder.SAGE: partial(Residual, Neighbourhood),
    Encoder.TRANSFORMER: Transformer,
}
