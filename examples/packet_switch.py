"""Learn to connect a switch's inputs to its outputs, where some links are down.

The policy is trained on no labels: the gradient of the packets sent flows through `sinkhorn`.
"""

import math

import torch

from pocsnet.layers import match, sinkhorn

PORTS, CAPACITY = 8, 4.0
torch.manual_seed(0)
policy = torch.nn.Sequential(torch.nn.Linear(2, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))


def make_traffic(count):
    """For each link [input, output]: what the policy sees, what it would send, if it is down."""
    queued, loss_rate = 8 * torch.rand(count, PORTS, PORTS), torch.rand(count, PORTS, PORTS)
    down = (torch.rand(count, PORTS, PORTS) < 0.3) & ~torch.eye(PORTS, dtype=torch.bool)
    seen = torch.stack([queued / CAPACITY, loss_rate], -1)
    return seen, queued.clamp(max=CAPACITY) * (1 - loss_rate), down


def scores_of(seen, down):
    return policy(seen)[..., 0].masked_fill(down, -math.inf)


optimiser = torch.optim.Adam(policy.parameters(), lr=0.05)
for _ in range(200):
    seen, sent, down = make_traffic(64)
    loss = -(sinkhorn(scores_of(seen, down), iterations=20) * sent).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

seen, sent, down = make_traffic(500)
outputs = match(scores_of(seen, down))[..., None]
best_outputs = match(sent.masked_fill(down, -math.inf))[..., None]
share_of_best = sent.gather(-1, outputs).sum() / sent.gather(-1, best_outputs).sum()
dead_links_used = int(down.gather(-1, outputs).sum())
print(f"sends {share_of_best:.1%} of the most possible, over {dead_links_used} dead links")
