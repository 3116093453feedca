"""One copy of a model, loaded into this process."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from lm_eval.api.instance import Instance
from safetensors import SafetensorError
from transformers.utils import logging as transformers_logging

from marksheet.backends.shared_prefix import SharedPrefixLM
from marksheet.backends.spec import Likelihood, ModelSpec, Pair, ScoringPath
from marksheet.backends.stock import StockLM
from marksheet.engine import is_out_of_memory
from marksheet.errors import ModelError, suggest

BACKENDS: dict[str, type[StockLM]] = {"shared_prefix": SharedPrefixLM, "hf": StockLM}
MEMORY_CURE = "Use a smaller `dtype` or `max_length`, or give the model more `gpus`."


class LocalScorer:
    def __init__(self, spec: ModelSpec) -> None:
        self._lm = _load(spec)

    @property
    def path(self) -> ScoringPath:
        return self._lm.path

    def loglikelihood(self, pairs: Sequence[Pair]) -> list[Likelihood]:
        with _explaining_memory():
            return self._lm.likelihoods(pairs) if pairs else []

    def generate(self, requests: Sequence[tuple[str, dict[str, Any]]]) -> list[str]:
        instances = [Instance("generate_until", {}, request, 0) for request in requests]
        with _explaining_memory():
            return list(self._lm.generate_until(instances, disable_tqdm=True)) if requests else []

    def apply_chat_template(
        self, messages: Sequence[Mapping[str, str]], add_generation_prompt: bool = True
    ) -> str:
        if not self._lm.tokenizer.chat_template:
            raise ModelError(
                "The model's tokenizer has no chat template. "
                "Remove `chat_template` from the model's entry, or use its instruct version."
            )
        history = [dict(message) for message in messages]
        return str(self._lm.apply_chat_template(history, add_generation_prompt))

    def close(self) -> None:
        """Lets go of the weights, even while the caller still holds the scorer."""
        self._lm.engine = self._lm._model = None


def _load(spec: ModelSpec) -> StockLM:
    if spec.backend not in BACKENDS:
        raise ModelError(f'Unknown backend "{spec.backend}". {suggest(spec.backend, BACKENDS)}')
    if not Path(spec.path).is_dir():
        raise ModelError(f"There is no model folder at {spec.path}. Check the model's `id`.")
    arguments = {
        "pretrained": spec.path,
        "device": spec.device,
        "dtype": spec.dtype,
        "max_length": spec.max_length,
        "trust_remote_code": spec.trust_remote_code,
        "peft": spec.adapter,
    }
    if repeated := sorted(arguments.keys() & spec.args.keys()):
        own_key = {"pretrained": "id", "peft": "adapter"}.get(repeated[0], repeated[0])
        raise ModelError(f"`args` may not set `{repeated[0]}`. Use the model's own `{own_key}`.")
    if (spec.gpus or 1) > 1:
        arguments["parallelize"] = True

    had_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        return BACKENDS[spec.backend](**{**arguments, **spec.args})
    except ModelError:
        raise
    except Exception as error:  # the libraries raise a dozen kinds for a bad folder
        raise ModelError(f"The model in {spec.path} {_diagnose(error, spec)}") from error
    finally:
        if had_bars:
            transformers_logging.enable_progress_bar()


def _diagnose(error: Exception, spec: ModelSpec) -> str:
    message = str(error).strip()
    cause = message.partition("\n")[0]
    if "trust_remote_code" in message and not spec.trust_remote_code:
        return (
            "comes with code of its own, which was not run. If you trust that code, "
            "set `trust_remote_code: true` in the model's entry."
        )
    if is_out_of_memory(error):
        return f"does not fit in memory. {MEMORY_CURE}"
    if "missing adapter keys" in message:
        return f"does not match the adapter in {spec.adapter}. Use the base it was trained on."
    if "mismatched_sizes" in message:
        return "has weights of other shapes than its config.json gives. Save both again."
    damaged = isinstance(error, SafetensorError | UnpicklingError | EOFError | json.JSONDecodeError)
    if damaged or "PytorchStreamReader" in message:
        return f"has a damaged or unfinished file ({cause}). Download or save it again."
    return (
        f"does not load ({type(error).__name__}: {cause}). Check that the folder holds a "
        "language model's config.json, weights and tokenizer, and check the model's `args`."
    )


@contextmanager
def _explaining_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise ModelError(f"The model ran out of memory while scoring. {MEMORY_CURE}") from error
