"""What the pipeline asks of a backend, and what it gets back. Imports nothing heavy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Pair = tuple[str, str]  # a context and its continuation


@dataclass(frozen=True)
class ModelSpec:
    path: str  # a local folder, already downloaded and pinned
    backend: str = "shared_prefix"  # or "hf", for stock lm-eval
    device: str = "cpu"
    dtype: str = "float32"
    gpus: int | None = None  # cards for each copy of the model; None is as few as it fits on
    max_length: int | None = None
    trust_remote_code: bool = False
    adapter: str | None = None  # a local PEFT folder
    args: Mapping[str, Any] = field(default_factory=dict)  # further arguments of lm-eval's HFLM


@dataclass(frozen=True, slots=True)
class Likelihood:
    value: float
    is_greedy: bool
    truncated_tokens: int  # cut from the start of the context, to fit the model


@dataclass(frozen=True)
class ScoringPath:
    name: str  # "shared_prefix" or "stock"
    reason: str


class Scorer(Protocol):
    @property
    def path(self) -> ScoringPath:
        """Read it after scoring: a model that fails a later check moves to the stock path."""

    def loglikelihood(self, pairs: Sequence[Pair]) -> list[Likelihood]:
        """lm-eval's `loglikelihood`, in the order given."""

    def generate(self, requests: Sequence[tuple[str, dict[str, Any]]]) -> list[str]:
        """lm-eval's `generate_until`, in the order given."""

    def apply_chat_template(
        self, messages: Sequence[Mapping[str, str]], add_generation_prompt: bool = True
    ) -> str:
        """The conversation as the model's tokenizer writes it."""
