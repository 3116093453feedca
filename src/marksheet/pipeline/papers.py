"""From a fetched dataset to the questions that one benchmark puts in this run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from marksheet.datasets import Edition, Item, load_release, parse_corrections, starter
from marksheet.errors import DataError
from marksheet.hashing import digest
from marksheet.pipeline.handoffs import HeldDataset
from marksheet.tasks.benchmark import Benchmark
from marksheet.tasks.prompts import Prompt, render
from marksheet.tasks.sampling import draw, scored_items
from marksheet.workspace import Workspace


@dataclass(frozen=True)
class Material:
    """A dataset, as released and as corrected."""

    released: Sequence[Item]
    items: Sequence[Item]
    editions: Mapping[str, Edition]


@dataclass(frozen=True)
class Paper:
    benchmark: Benchmark
    material: Material
    sample: list[Item]
    prompts: list[Prompt]
    sample_size: int
    available: int

    @cached_property
    def prompt_hashes(self) -> list[str]:
        return [prompt.digest for prompt in self.prompts]

    @cached_property
    def digest(self) -> str:
        items = [(i.id, i.content_hash, i.cluster, dict(i.slices)) for i in self.sample]
        return digest([items, self.prompt_hashes])


def load_material(workspace: Workspace, dataset: HeldDataset) -> Material:
    release = (
        load_release(workspace.root / dataset.folder) if dataset.folder else starter(dataset.name)
    )
    corrections = parse_corrections(dataset.corrections, f"corrections/{dataset.name}.yaml")
    corrections.check(release.items)
    return Material(release.items, corrections.apply(release.items), corrections.editions(release))


def set_paper(benchmark: Benchmark, material: Material, limit: int | None) -> Paper:
    # Drawn before correcting, so that dropping an item pulls in no other that needs a model.
    drawn = {item.id for item in draw(benchmark, material.released, limit)}
    sample = [item for item in scored_items(benchmark, material.items) if item.id in drawn]
    if not sample:
        raise DataError("Corrections drop every item of the sample. Raise `limit`.")
    return Paper(
        benchmark=benchmark,
        material=material,
        sample=sample,
        prompts=render(benchmark, sample, material.items),
        sample_size=len(drawn),
        available=len(scored_items(benchmark, material.released)),
    )


class Papers:
    """Sets each benchmark's paper when it is first asked for."""

    def __init__(
        self, workspace: Workspace, datasets: Sequence[HeldDataset], limit: int | None
    ) -> None:
        self._workspace, self._limit = workspace, limit
        self._datasets = {dataset.name: dataset for dataset in datasets}
        self._materials: dict[str, Material] = {}
        self._papers: dict[str, Paper] = {}

    def of(self, benchmark: Benchmark) -> Paper:
        name = benchmark.dataset
        if name not in self._materials:
            self._materials[name] = load_material(self._workspace, self._datasets[name])
        if benchmark.name not in self._papers:
            self._papers[benchmark.name] = set_paper(benchmark, self._materials[name], self._limit)
        return self._papers[benchmark.name]
