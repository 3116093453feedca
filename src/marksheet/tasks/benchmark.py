"""What a benchmark is made of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

from marksheet.datasets.items import Item


def option_texts(item: Item) -> list[str]:
    return list(item.options)


def option_letters(item: Item) -> list[str]:
    return list(ascii_uppercase[: len(item.options)])


def lettered_options(item: Item) -> str:
    pairs = zip(option_letters(item), item.options, strict=True)
    return "\n".join(f"{letter}. {option}" for letter, option in pairs)


@dataclass(frozen=True)
class Form:
    """One way to put an item to a model."""

    text: Callable[[Item], str]
    choices: Callable[[Item], list[str]]
    # The headline comes first.
    metrics: tuple[str, ...]
    description: Callable[[Item], str] = lambda item: ""
    # For a form that asks something other than each item once.
    recast: Callable[[Sequence[Item]], list[Item]] = list


@dataclass(frozen=True)
class Task:
    """A built-in benchmark, before params.yaml has had its say."""

    name: str
    dataset: str
    axis: str
    # The default comes first.
    forms: Mapping[str, Form]
    subset: str = ""
    # The slice whose values each have their own few-shot examples and their share of a sample.
    stratum: str | None = None

    def stratum_of(self, item: Item) -> str:
        return item.slices[self.stratum] if self.stratum else ""


@dataclass(frozen=True)
class Benchmark:
    name: str
    task: Task
    form_name: str
    shots: int
    axis: str
    weight: float = 1.0
    # In points, as in params.yaml.
    tolerance: float | None = None
    floor: float | None = None
    advisory: bool = False

    @property
    def dataset(self) -> str:
        return self.task.dataset

    @property
    def form(self) -> Form:
        return self.task.forms[self.form_name]

    @property
    def protocol(self) -> str:
        """Two results pair only if this is the same."""
        return f"{self.form_name}, {self.shots}-shot, {self.form.metrics[0]}"
