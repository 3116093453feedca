"""Finds a model's or an adapter's files, in a folder or on the hub."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from marksheet.errors import ModelError
from marksheet.pipeline.models.model_files import HashCache, ModelFiles, loaded_files
from marksheet.workspace import Workspace


@dataclass(frozen=True)
class Located:
    id: str
    files: ModelFiles
    # Downloads the file if it must.
    obtain: Callable[[str], Path]
    sha256: Callable[[str], str]
    revision: str | None = None
    # False if the hub did not answer, and this is the copy in the cache.
    current: bool = True

    @property
    def config(self) -> Path:
        return self.obtain(self.files.weights[0])

    def digests(self) -> tuple[str, str]:
        """Of the weights, and of the tokenizer."""
        return self.files.digests(self.sha256)


def files_in(folder: Path, shown_as: str, *, with_code: bool = False) -> ModelFiles:
    names = [path.name for path in folder.iterdir() if path.is_file() and path.name[0] != "."]
    return loaded_files(shown_as, names, folder.joinpath, with_code=with_code)


def locate(workspace: Workspace, id: str, revision: str | None, *, with_code: bool) -> Located:
    cache, folder = HashCache(workspace.state / "hashes"), workspace.resolve(id)
    if folder.is_dir():
        files = files_in(folder, id, with_code=with_code)
        return Located(id, files, folder.joinpath, lambda name: cache.sha256(folder / name))

    from marksheet.pipeline.models.hub import HubModel, is_hub_id

    if not is_hub_id(id):
        raise ModelError(
            f'There is no folder "{id}", and that is not a hub id. Check the model\'s `id`; '
            "a relative path counts from the workspace."
        )
    model = HubModel.find(id, revision)
    files = loaded_files(id, model.names, model.download, with_code=with_code)
    model.remember_as(revision, files.weights[0])

    def sha256(name: str) -> str:
        published = None if model.cached(name) else model.published_sha256(name)
        return published or cache.sha256(model.download(name))

    return Located(id, files, model.download, sha256, model.commit, model.current)
