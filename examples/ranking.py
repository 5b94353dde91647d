"""Learn to rank chores by a hidden urgency, when some chores must wait for others."""

import torch

from pocsnet.layers import match, popocs

ITEMS, FEATURES = 8, 6
torch.manual_seed(0)
hidden_weights = torch.randn(FEATURES)
earliness = torch.linspace(1, -1, ITEMS)[:, None]


def scores_of(urgency):
    """[list, position, item]: an urgent item scores well early in its list."""
    return earliness * urgency[:, None, :]


def make_lists(count):
    """Features, rules and the best ranking that the rules allow."""
    features, label = torch.randn(count, ITEMS, FEATURES), torch.rand(count, ITEMS)
    rules = (label[:, :, None] < label[:, None, :]) & (torch.rand(count, ITEMS, ITEMS) < 0.2)
    return features, rules, match(scores_of(features @ hidden_weights), rules)


model = torch.nn.Linear(FEATURES, 1, bias=False)
optimiser = torch.optim.Adam(model.parameters(), lr=0.3)
for _ in range(150):
    features, rules, ranking = make_lists(64)
    log_plan = popocs(scores_of(model(features)[..., 0]), rules, log=True)
    loss = -log_plan.gather(-1, ranking[..., None]).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

features, rules, ranking = make_lists(500)
scores = scores_of(model(features)[..., 0])
with_rules = (match(scores, rules) == ranking).all(-1).float().mean()
without_rules = (match(scores) == ranking).all(-1).float().mean()
print(f"new lists ranked exactly right: {with_rules:.0%}; ignoring the rules: {without_rules:.0%}")
