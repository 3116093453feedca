"""Which layers to drop. Each measure is a mean over all calibration tokens."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

Streams = Iterable[Sequence[Tensor]]
"""For each text, its residual stream."""


def block_influence(streams: Streams) -> list[float]:
    """For each layer, 1 minus the cosine between its input and its output (ShortGPT)."""
    return _mean_over_tokens(streams, 1, lambda cosine: 1 - cosine)


def angular_distances(streams: Streams, length: int) -> list[float]:
    """By its first layer, the angle between a run's input and output, in half turns (UIDL)."""
    return _mean_over_tokens(streams, length, lambda cosine: cosine.clamp(-1, 1).acos() / math.pi)


def least_influential(influence: Sequence[float], count: int) -> list[int]:
    return sorted(sorted(range(len(influence)), key=influence.__getitem__)[:count])


def closest_run(distances: Sequence[float], length: int, earliest: int) -> list[int]:
    start = min(range(earliest, len(distances)), key=distances.__getitem__)
    return list(range(start, start + length))


def _mean_over_tokens(
    streams: Streams, length: int, of_cosine: Callable[[Tensor], Tensor]
) -> list[float]:
    sums, tokens = [], 0
    for stream in streams:
        pairs = zip(stream, stream[length:], strict=False)
        cosines = torch.stack([torch.cosine_similarity(a, b, dim=-1) for a, b in pairs])
        sums.append(of_cosine(cosines.cpu().double()).sum(dim=1))
        tokens += len(stream[0])
    return (torch.stack(sums).sum(dim=0) / tokens).tolist()
