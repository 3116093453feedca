"""lm-eval's own Hugging Face model, with its silent failures made loud."""

import math
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

from marksheet.backends.spec import Likelihood, Pair, ScoringPath
from marksheet.errors import ModelError

# What lm-eval hands to `_loglikelihood_tokens`: the texts, if any, and their tokens.
TokenRequest = tuple[Pair | None, list[int], list[int]]

SAMPLE_TEXT = (
    "The ferry left the harbour at six, and by noon Mara could no longer see the lighthouse. "
    "She counted 14 gulls, wrote a letter to her brother, and asked the captain why the engine "
    'sounded so odd. "It always does before a storm," he said. Question: Where was Mara? '
    "Answer: On a boat, far from home, with bad weather on the way."
)


class StockLM(HFLM):  # type: ignore[misc]
    """Scores as HFLM does. It also counts truncated tokens, and refuses a broken checkpoint."""

    AUTO_MODEL_CLASS: Any
    logits_cache: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.path = ScoringPath("stock", "the stock backend was asked for")
        self._truncated: list[int] = []

    def likelihoods(self, pairs: Sequence[Pair]) -> list[Likelihood]:
        requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
        answers = HFLM.loglikelihood(self, requests, disable_tqdm=True)
        return [
            Likelihood(value, is_greedy, truncated)
            for (value, is_greedy), truncated in zip(answers, self._truncated, strict=True)
        ]

    def rolling(self, texts: Sequence[str]) -> list[float]:
        requests = [Instance("loglikelihood_rolling", {}, (text,), 0) for text in texts]
        return list(self.loglikelihood_rolling(requests, disable_tqdm=True))

    def _loglikelihood_tokens(
        self, requests: Sequence[TokenRequest], disable_tqdm: bool = False, **options: Any
    ) -> list[tuple[float, bool]]:
        self._truncated = [
            self._overflow(pair, len(context), len(tail)) for pair, context, tail in requests
        ]
        cache_allowed = self.logits_cache
        self.logits_cache = cache_allowed and not _splits_one_input_twice(requests)
        # HFLM would draw a bar of its own for every window of a rolling request.
        disable_tqdm = disable_tqdm or "override_bs" in options
        try:
            answers: list[tuple[float, bool]] = super()._loglikelihood_tokens(
                requests, disable_tqdm=disable_tqdm, **options
            )
        finally:
            self.logits_cache = cache_allowed
        # NaN loses every comparison, so the first option would win every question.
        if any(math.isnan(value) for value, _ in answers):
            raise ModelError(
                "The model's output is NaN. Its weights may hold NaN, or overflow in this dtype: "
                "check the checkpoint, or set `dtype: float32`."
            )
        return answers

    def _model_generate(self, *args: Any, **options: Any) -> Any:
        """A checkpoint's own `max_new_tokens`, 2,048 in Qwen's, would overrule the task's limit."""
        return super()._model_generate(*args, **{"max_new_tokens": None} | options)

    def _overflow(self, pair: Pair | None, context: int, continuation: int) -> int:
        """How many tokens of a context do not fit. Refuses what lm-eval only asserts against."""
        limit: int = self.max_length
        if not context or not 0 < continuation <= limit:
            shown = f"{pair[1][:60]!r} after {pair[0][-60:]!r}" if pair else "a request"
            if continuation > limit:
                raise ModelError(
                    f"Cannot score {shown}: its {continuation} tokens exceed the model's limit "
                    f"of {limit}. Raise `max_length`, or shorten the option."
                )
            part = "continuation" if context else "context"
            raise ModelError(
                f"Cannot score {shown}: the {part} has no tokens of its own. "
                "Give it some text, and start the continuation with a space."
            )
        return max(context + (continuation - 1 if self.backend == "causal" else 0) - limit, 0)

    def _create_tokenizer(self, pretrained: Any, *args: Any, **kwargs: Any) -> None:
        cure = "Save the tokenizer's files beside the weights, or set `tokenizer` in `args`."
        try:
            super()._create_tokenizer(pretrained, *args, **kwargs)
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise
            raise ModelError(f"The model's tokenizer does not load ({error}). {cure}") from error
        # Given no files, transformers builds a tokenizer that knows only its special tokens.
        if len(set(self.tokenizer.encode(SAMPLE_TEXT, verbose=False))) < 10:
            raise ModelError(f"The model has no tokenizer. {cure}")

    def _needs_resizing(self, model: Any, adapter: str) -> bool:
        """HFLM cuts a padded vocabulary down to the tokenizer's, which moves every probability."""
        from peft import load_peft_weights

        size = len(self.tokenizer)
        if size >= model.get_input_embeddings().weight.shape[0]:
            return True
        return any(size in weight.shape for weight in load_peft_weights(adapter, "cpu").values())

    def _create_model(self, *args: Any, **kwargs: Any) -> None:
        auto_class = self.AUTO_MODEL_CLASS

        def load_whole(path: str, **options: Any) -> Any:
            model, report = auto_class.from_pretrained(path, output_loading_info=True, **options)
            if missing := sorted(report["missing_keys"]):
                raise ModelError(
                    f"The checkpoint in {path} lacks {len(missing)} of the model's weights, such "
                    f"as {missing[0]}, which would be random. Save the whole language model, "
                    "with the config.json that matches it."
                )
            if (adapter := kwargs.get("peft")) and not self._needs_resizing(model, adapter):
                model.resize_token_embeddings = lambda size: None
            return model

        self.AUTO_MODEL_CLASS = SimpleNamespace(from_pretrained=load_whole)
        try:
            with warnings.catch_warnings():
                # PEFT only warns, and would then score the base model under the adapter's name.
                warnings.filterwarnings("error", message=".*missing adapter keys")
                super()._create_model(*args, **kwargs)
        finally:
            self.AUTO_MODEL_CLASS = auto_class


def _splits_one_input_twice(requests: Sequence[TokenRequest]) -> bool:
    """HFLM's logits cache would score the shorter continuation at the longer one's positions."""
    splits = {(hash((*context, *tail[:-1])), len(tail)) for _, context, tail in requests}
    return len(splits) > len({tokens for tokens, _ in splits})
