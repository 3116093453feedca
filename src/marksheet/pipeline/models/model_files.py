"""The files that loading a model reads, and their hashes."""

import json
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from marksheet.errors import ModelError
from marksheet.hashing import digest, file_digest
from marksheet.records import Record

# In the order that transformers prefers them.
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
ADAPTER_CONFIG = "adapter_config.json"
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_CONFIGS = ("config.json", "generation_config.json")
_TOKENIZER = (
    "tokenizer*.json",
    "*.model",
    "*.model.v*",
    "*.tiktoken",
    "*.spm",
    "tekken.json",
    "vocab.*",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.*",
)
# File times are coarse, so a file this young could change again and keep its stamp.
_SETTLED_NANOSECONDS = 2_000_000_000


@dataclass(frozen=True)
class ModelFiles:
    # The configuration comes first.
    weights: list[str]
    tokenizer: list[str]

    def digests(self, hash_of: Callable[[str], str]) -> tuple[str, str]:
        weights, tokenizer = (
            digest({name: hash_of(name) for name in names})
            for names in (self.weights, self.tokenizer)
        )
        return weights, tokenizer


def loaded_files(
    model: str, names: Collection[str], obtain: Callable[[str], Path], *, with_code: bool
) -> ModelFiles:
    """Of `names`, those that decide the answers: no optimiser state, logs or second formats."""
    if is_adapter(names):
        stored = [name for name in _ADAPTER_WEIGHTS if name in names][:1]
        if not stored:
            raise ModelError(f"{model} has no {_ADAPTER_WEIGHTS[0]}. Let its saving finish.")
        return ModelFiles([ADAPTER_CONFIG, *stored], tokenizer=[])
    if "config.json" not in names:
        raise ModelError(f"{model} has no config.json. Name a model saved by `save_pretrained`.")
    weights = _weight_files(model, names, obtain)
    if missing := [name for name in weights if name not in names]:
        raise ModelError(f"{model} lacks {missing[0]}. Let its download or its saving finish.")
    code = [name for name in names if with_code and name.endswith(".py")]
    return ModelFiles(
        weights=[*(name for name in _CONFIGS if name in names), *weights, *code],
        tokenizer=[name for name in names if any(fnmatch(name, like) for like in _TOKENIZER)],
    )


def is_adapter(names: Collection[str]) -> bool:
    return ADAPTER_CONFIG in names


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is not valid JSON. Save the model again.") from error


def _weight_files(model: str, names: Collection[str], obtain: Callable[[str], Path]) -> list[str]:
    for single in _WEIGHTS:
        if single in names:
            return [single]
        if (index := f"{single}.index.json") in names:
            try:
                return [
                    index,
                    *sorted({*json.loads(obtain(index).read_bytes())["weight_map"].values()}),
                ]
            except (ValueError, KeyError) as error:
                raise ModelError(f"{model} has a damaged {index}. Save it again.") from error
    raise ModelError(
        f"{model} has no weights ({' or '.join(_WEIGHTS)}). Save or download it again."
    )


class _Known(Record):
    stamp: list[int]
    sha256: str


@dataclass(frozen=True)
class HashCache:
    """Spares reading gigabytes again while a file's size, times and inode stay the same."""

    folder: Path

    def sha256(self, path: Path) -> str:
        stat = path.stat()
        # The change time gives away a file that was rewritten with its old date put back.
        stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
        note = self.folder / f"{digest(str(path.resolve()))}.json"
        if (known := _Known.load_if_readable(note)) and known.stamp == stamp:
            return known.sha256
        settled = time.time_ns() - stat.st_ctime_ns > _SETTLED_NANOSECONDS
        sha256 = file_digest(path)
        if settled:
            _Known(stamp=stamp, sha256=sha256).save(note)
        return sha256
