"""The datasets that Marksheet can read."""

from collections.abc import Mapping

from marksheet.datasets.dataset import Dataset
from marksheet.datasets.readers import arc, mmlu, race, record
from marksheet.errors import UsageError, suggest

DATASETS: Mapping[str, Dataset] = {
    dataset.name: dataset for dataset in (race.DATASET, record.DATASET, mmlu.DATASET, arc.DATASET)
}


def dataset_named(name: str) -> Dataset:
    if name not in DATASETS:
        raise UsageError(f'Unknown dataset "{name}". {suggest(name, DATASETS)}')
    return DATASETS[name]
