"""CoreGCN and UncertaintyGCN (Caramalau and others, 2021): a graph network learns which frames are labeled.

Edge weights are dot products, so the adjacency matrix is applied as two low-rank products and never built.
Memory is linear in the number of frames. With no labeled frame, both objectives fall back to CoreSet.
"""

import numpy as np
import torch
from torch import Tensor

from fal_core.objectives.base import Objective, Query
from fal_core.objectives.coreset import select_coreset
from fal_core.selection.greedy import Pick
from fal_core.selection.stepwise import highest

# The authors' hyperparameters.
HIDDEN_WIDTH = 128
TRAINING_STEPS = 200
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 5e-4
DROPOUT = 0.3
UNLABELED_WEIGHT = 1.2
MARGIN = 0.1


class CoreGcn(Objective):
    """Runs CoreSet on the graph network's hidden features."""

    def pick(self, query: Query) -> list[Pick]:
        count, covered = len(query.candidates), self.covered_vectors()
        if len(covered) == 0:
            return select_coreset(self, query, query.vectors, covered)
        hidden, _ = _fit_network(query, covered)
        return select_coreset(self, query, hidden[:count], hidden[count:])


class UncertaintyGcn(Objective):
    """Picks the frames whose predicted probability of being labeled is nearest to `MARGIN`."""

    def pick(self, query: Query) -> list[Pick]:
        count, covered = len(query.candidates), self.covered_vectors()
        if len(covered) == 0:
            return select_coreset(self, query, query.vectors, covered)
        self.evaluations += count
        _, probabilities = _fit_network(query, covered)
        return highest(-np.abs(probabilities[:count] - MARGIN), query.budget, query.quotas)


@torch.enable_grad()
def _fit_network(query: Query, covered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return hidden features and probabilities of being labeled, for the candidates, then `covered`."""
    count = len(query.candidates)
    vectors = torch.tensor(np.vstack([query.vectors, covered]), dtype=torch.float32)
    nodes = torch.nn.functional.normalize(vectors - vectors.mean(dim=0), dim=1)
    # The extra column makes each edge weight (1 + cosine) / 2, since projected cosines can be negative.
    factors = torch.column_stack([nodes, torch.ones(len(nodes))]) / 2**0.5
    self_loops = (factors * factors).sum(dim=1, keepdim=True)
    degrees = (factors @ factors.sum(dim=0)[:, None] - self_loops).clamp(min=1e-6)

    def aggregate_neighbors(values: Tensor) -> Tensor:
        return (factors @ (factors.T @ values) - self_loops * values) / degrees + values

    generator = torch.Generator().manual_seed(int(query.rng.integers(2**31)))
    shapes = [(nodes.shape[1], HIDDEN_WIDTH), (HIDDEN_WIDTH,), (HIDDEN_WIDTH, 1), (1,)]
    weights = [
        ((torch.rand(shape, generator=generator) * 2 - 1) / HIDDEN_WIDTH**0.5).requires_grad_()
        for shape in shapes
    ]
    inputs = aggregate_neighbors(nodes)

    def forward(dropout: float) -> tuple[Tensor, Tensor]:
        hidden = torch.relu(inputs @ weights[0] + weights[1])
        kept = hidden * (torch.rand(hidden.shape, generator=generator) >= dropout) / (1 - dropout)
        return hidden, (aggregate_neighbors(kept @ weights[2]) + weights[3])[:, 0]

    optimizer = torch.optim.Adam(weights, LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    for _ in range(TRAINING_STEPS):
        logits, softplus = forward(DROPOUT)[1], torch.nn.functional.softplus
        optimizer.zero_grad()
        (softplus(-logits[count:]).mean() + UNLABELED_WEIGHT * softplus(logits[:count]).mean()).backward()
        optimizer.step()
    hidden, logits = forward(0.0)
    return hidden.detach().double().numpy(), logits.detach().sigmoid().double().numpy()
