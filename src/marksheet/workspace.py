"""Where things lie in a workspace."""

from dataclasses import dataclass
from pathlib import Path

from marksheet.errors import UsageError


@dataclass(frozen=True)
class Workspace:
    root: Path

    @classmethod
    def find(cls, start: Path | None = None) -> "Workspace":
        """The workspace that holds `start`, by default the current folder."""
        start = (start or Path.cwd()).resolve()
        for folder in (start, *start.parents):
            if (folder / "params.yaml").is_file():
                return cls(folder)
        raise UsageError(
            f"There is no params.yaml in {start} or above it. "
            "Change to a workspace, or make one with `marksheet init`."
        )

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def checks(self) -> Path:
        return self.root / "checks"

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def store(self) -> Path:
        return self.root / "store"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.json"

    @property
    def state(self) -> Path:
        """Working files. Deleting them loses no result."""
        return self.root / ".marksheet"

    @property
    def log(self) -> Path:
        return self.state / "marksheet.log"

    def corrections(self, dataset: str) -> Path:
        return self.root / "corrections" / f"{dataset}.yaml"

    def resolve(self, path: str) -> Path:
        """A path from params.yaml, which counts from the workspace."""
        stands_in = self._original.is_symlink()
        return (self._original.readlink() if stands_in else self.root) / Path(path).expanduser()

    def take_paths_from(self, original: "Workspace") -> None:
        """For a scratch copy, whose params.yaml names files in and around the original."""
        self._original.symlink_to(original.resolve("."))

    @property
    def _original(self) -> Path:
        return self.state / "original"
