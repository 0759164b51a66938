"""Learned loss (Yoo and Kweon, 2019): a small network that ranks frames by their predicted training loss."""

import numpy as np
import torch
from torch import Tensor, nn

HIDDEN_WIDTH = 128
MARGIN = 1.0
LEARNING_RATE = 1e-3


class LossHead(nn.Sequential):
    """Maps (N, `feature_width`) frame features to (N, 1) unnormalized loss predictions."""

    def __init__(self, feature_width: int) -> None:
        super().__init__(
            nn.BatchNorm1d(feature_width, eps=1e-8),
            nn.Linear(feature_width, HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(HIDDEN_WIDTH, 1),
        )

    @classmethod
    def from_weights(cls, weights: dict[str, Tensor]) -> "LossHead":
        head = cls(len(weights["0.weight"]))
        head.load_state_dict(weights)
        return head.eval()

    @torch.no_grad()
    def predict_loss(self, features: np.ndarray) -> float:
        """Return the relative loss, in [0, 1], of the frame with the 1-D vector `features`."""
        return float(torch.sigmoid(self(torch.tensor(features[None], dtype=torch.float32)) / (2 * MARGIN)))


class LossHeadTrainer:
    """A `LossCallback` that trains a loss head with a pairwise ranking loss, one step per call.

    Its inputs are detached, so the task's weights are the same with and without it.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._head: LossHead | None = None

    def __call__(self, features: Tensor, losses: Tensor) -> None:
        features, losses = features.detach().float().cpu(), losses.detach().float().cpu()
        if self._head is None:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(self._seed)
                self._head = LossHead(features.shape[1])
            self._head.get_buffer("0.running_var").zero_()  # feature variances are far below the default 1
            self._optimizer = torch.optim.Adam(self._head.parameters(), LEARNING_RATE)
        predicted = self._head(features)
        signs = torch.sign(losses[:, None] - losses[None])
        self._optimizer.zero_grad()
        (signs.abs() * torch.relu(MARGIN - signs * (predicted - predicted.T))).mean().backward()
        self._optimizer.step()

    def get_weights(self) -> dict[str, Tensor]:
        """Return the head's state dict, which is empty before the first step."""
        return self._head.state_dict() if self._head else {}
