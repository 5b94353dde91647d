"""Embeddings for the hashed tokens of `pocsnet.model.code_features`."""

import torch
from torch import Tensor, nn

from pocsnet.model.code_features import TOKEN_HASHES

VOCABULARY = 3072


class Words(nn.Module):
    """The commonest tokens of the training data have a vector each; any other has zeros."""

    rows: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(TOKEN_HASHES, dtype=torch.int16))
        self.vectors = nn.Embedding(VOCABULARY, width, padding_idx=0)

    def choose(self, *tokens: Tensor) -> None:
        counts = torch.stack([part.flatten().bincount(minlength=TOKEN_HASHES) for part in tokens])
        total = counts.sum(0).to(self.rows.device)
        total[0] = 0
        common = total.argsort(descending=True, stable=True)[: VOCABULARY - 1]
        common = common[total[common] > 0]
        self.rows[common] = torch.arange(1, len(common) + 1).to(self.rows)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.vectors(self.rows[tokens.long()].long())
