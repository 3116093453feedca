"""ReplaceMe's linear stand-in for a run of layers.

The layer before the run gives `rest + M`, where `M` is its MLP's output, and the run adds `D` to
that. Least squares finds the `C` that brings `M C` closest to `D`. Then `rest + M (I + C)` stands
in for the run's output, and `I + C` is folded into the projection that makes `M`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

# Relative to the mean variance. It leaves alone the directions that the text does not reach.
_RIDGE = 1e-6


@dataclass(frozen=True)
class StandIn:
    transform: Tensor
    # The squared error on the calibration text, as a share of that of only dropping the run.
    error_left: float


def fit_stand_in(samples: Iterable[tuple[Tensor, Tensor]], width: int) -> StandIn:
    """From each text's `M` and `D`. Only their products are kept, whatever the text's length."""
    gram, cross = torch.zeros(2, width, width, dtype=torch.float64)
    dropped_error = 0.0
    for sample in samples:
        mlp, added = (part.cpu().double() for part in sample)
        gram += mlp.T @ mlp
        cross += mlp.T @ added
        dropped_error += float(added.square().sum())
    identity = torch.eye(width, dtype=torch.float64)
    ridge = _RIDGE * float(gram.trace()) / width or 1.0
    change = torch.linalg.solve(gram + ridge * identity, cross)
    error = dropped_error + float((change * (gram @ change - 2 * cross)).sum())
    return StandIn(identity + change, max(error, 0) / dropped_error if dropped_error else 1.0)


@torch.no_grad()
def fold(projection: Any, transform: Tensor, stored: torch.dtype) -> None:
    """Make `projection(x)` what `projection(x) @ transform` was, rounded as it will be saved."""
    # GPT-2's Conv1D keeps its weight as inputs by outputs, and nn.Linear the other way.
    weight = projection.weight.T if isinstance(projection, nn.Linear) else projection.weight
    for part in (weight, projection.bias):
        if part is not None:
            part.copy_((part.cpu().double() @ transform).to(stored))
