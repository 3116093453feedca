"""Pins what a model's entry points at today, and finds those very files again to load them."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marksheet.backends.devices import choose_device
from marksheet.errors import ModelError
from marksheet.pipeline.model_files import HashCache, ModelFiles, loaded_files
from marksheet.progress import Progress
from marksheet.settings import ModelSettings
from marksheet.store.results import Subject
from marksheet.store.runs import ModelPin
from marksheet.workspace import Workspace

# Raise this only when the same model and prompts would get other answers.
SCORING_VERSION = 1
_SPEED_ARGUMENTS = {"batch_size", "max_batch_size", "token_budget"}
_FLOATS = ("float32", "float16", "bfloat16")


@dataclass(frozen=True)
class Located:
    files: ModelFiles
    # Downloads the file if it must.
    obtain: Callable[[str], Path]
    sha256: Callable[[str], str]
    revision: str | None = None
    current: bool = True

    @property
    def folder(self) -> Path:
        return self.obtain("config.json").parent


def locate(workspace: Workspace, id: str, revision: str | None, *, with_code: bool) -> Located:
    cache, folder = HashCache(workspace.state / "hashes"), workspace.resolve(id)
    if folder.is_dir():
        names = [path.name for path in folder.iterdir() if path.is_file() and path.name[0] != "."]
        files = loaded_files(id, names, folder.joinpath, with_code=with_code)
        return Located(files, folder.joinpath, lambda name: cache.sha256(folder / name))

    from marksheet.pipeline.hub import HubModel, is_hub_id

    if not is_hub_id(id):
        raise ModelError(
            f'There is no folder "{id}", and that is not a hub id. Check the model\'s `id`; '
            "a relative path counts from the workspace."
        )
    model = HubModel.find(id, revision)
    files = loaded_files(id, model.names, model.download, with_code=with_code)
    model.remember_as(revision)

    def sha256(name: str) -> str:
        published = None if model.cached(name) else model.published_sha256(name)
        return published or cache.sha256(model.download(name))

    return Located(files, model.download, sha256, model.commit, model.current)


def pin_model(
    workspace: Workspace, key: str, model: ModelSettings, note: Callable[[str], None]
) -> ModelPin:
    device = choose_device(None if model.device == "auto" else model.device)
    found = locate(workspace, model.id, model.revision, with_code=model.trust_remote_code)
    if not found.current:
        note(f"{key}: the hub did not answer, so its cached copy was not checked for a newer one.")
    weights, tokenizer = found.files.digests(found.sha256)
    return ModelPin(
        key=key,
        id=model.id,
        revision=found.revision,
        step=None if found.revision else _step(found.folder),
        device=device,
        subject=Subject(
            weights=weights,
            tokenizer=tokenizer,
            dtype=_dtype(model, device, _read_json(found.obtain("config.json"))),
            backend=model.backend,
            scoring_version=SCORING_VERSION,
            chat_template=model.chat_template,
            max_length=model.max_length,
            args={name: v for name, v in model.args.items() if name not in _SPEED_ARGUMENTS},
        ),
    )


def pinned_files(
    workspace: Workspace, pin: ModelPin, model: ModelSettings, progress: Progress
) -> Located:
    """The pinned files, all on this machine."""
    found = locate(workspace, pin.id, pin.revision, with_code=model.trust_remote_code)
    names = [*found.files.weights, *found.files.tokenizer]
    for done, name in enumerate(names):
        progress.advance(f"{pin.key}: getting its files", done, len(names))
        found.obtain(name)
    progress.advance(f"{pin.key}: getting its files", len(names), len(names))
    check_unchanged(pin, found)
    return found


def check_unchanged(pin: ModelPin, found: Located) -> None:
    if found.files.digests(found.sha256) != (pin.subject.weights, pin.subject.tokenizer):
        raise ModelError(
            f"The weights that this run pinned are gone: {pin.id} now holds others. "
            "A new `marksheet run` scores what is there now."
        )


def _dtype(model: ModelSettings, device: str, config: dict[str, Any]) -> str:
    if model.dtype != "auto":
        return model.dtype
    stored = config.get("dtype") or config.get("torch_dtype")
    return str(stored) if device != "cpu" and stored in _FLOATS else "float32"


def _step(folder: Path) -> int | None:
    state = folder / "trainer_state.json"
    if state.exists() and isinstance(step := _read_json(state).get("global_step"), int):
        return step
    # Not any number: the 7 of llama-7b is no step, and would reorder the series.
    numbers = re.findall(
        r"(?:^(?=\d+$)|(?:checkpoint|ckpt|step|iter|epoch)s?[-_=]?)(\d+)", folder.name
    )
    return int(numbers[-1]) if numbers else None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is not valid JSON. Save the model again.") from error
