"""What a run is asked to do: params.yaml, narrowed by the flags."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from marksheet.errors import UsageError, suggest
from marksheet.settings import ModelSettings, ParamsFile, parse_params
from marksheet.store.runs import Flags
from marksheet.tasks.benchmark import Benchmark
from marksheet.tasks.catalog import configured_benchmarks
from marksheet.workspace import Workspace

DATA_VARIABLE = "MARKSHEET_DATA"

Value = TypeVar("Value")


@dataclass(frozen=True)
class Request:
    params: ParamsFile
    models: dict[str, ModelSettings]
    benchmarks: dict[str, Benchmark]
    limit: int | None

    @classmethod
    def of(cls, params_text: str, flags: Flags) -> "Request":
        params = parse_params(params_text)
        models = _chosen(params.settings.models, flags.models, "model")
        benchmarks = _chosen(configured_benchmarks(params), flags.benchmarks, "benchmark")
        if flags.full and flags.limit is not None:
            raise UsageError("--limit and --full contradict each other. Give one of them.")
        if flags.trial is not None:
            if len(flags.models) != 1:
                raise UsageError("--trial needs exactly one --model, whose baseline it is held to.")
            candidate = {"id": flags.trial, "revision": None}
            models = {key: model.model_copy(update=candidate) for key, model in models.items()}
        limit = None if flags.full else flags.limit or params.settings.limit
        return cls(params, models, benchmarks, limit)

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(benchmark.dataset for benchmark in self.benchmarks.values()))


def mirror_folder(workspace: Workspace, request: Request, flags: Flags) -> Path | None:
    for origin, named in (
        ("--data", flags.data),
        (DATA_VARIABLE, os.environ.get(DATA_VARIABLE)),
        ("data.mirror in params.yaml", request.params.settings.data.mirror),
    ):
        if named:
            if not (folder := workspace.resolve(named)).is_dir():
                raise UsageError(
                    f"There is no folder {folder} (from {origin}). Name a folder that holds "
                    f"one folder for each dataset: {', '.join(request.datasets)}."
                )
            return folder
    return None


def _chosen(known: dict[str, Value], names: list[str], kind: str) -> dict[str, Value]:
    for name in names:
        if name not in known:
            raise UsageError(f'params.yaml lists no {kind} "{name}". {suggest(name, known)}')
    return {name: value for name, value in known.items() if name in names or not names}
