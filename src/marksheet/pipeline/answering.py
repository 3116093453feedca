"""Puts a paper's prompts to a model in chunks, saving each, so that a killed run goes on."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from pathlib import Path

from marksheet.backends.spec import Scorer
from marksheet.datasets import Item
from marksheet.errors import ModelError
from marksheet.tasks.prompts import Prompt

# Characters times bytes of weights that a device gets through in about 20 seconds. A chunk's
# size is not measured, since its borders can move an answer by rounding.
_WORK_PER_CHUNK = {"cpu": 1e13, "mps": 1e14, "cuda": 4e15}
_CHARACTERS_PER_CHUNK = (2_000, 1_000_000)


@dataclass(frozen=True)
class Reply:
    loglikelihoods: tuple[float, ...]
    truncated_tokens: tuple[int, ...]


class UnusableAnswersError(ModelError):
    """The model answered, but nothing can be read from it."""


def chunk_characters(device: str, weight_bytes: int) -> int:
    least, most = _CHARACTERS_PER_CHUNK
    return int(min(max(_WORK_PER_CHUNK[device] / weight_bytes, least), most))


def characters_to_read(items: Sequence[Item]) -> int:
    """A measure of work in which a passage counts once, as the engine reads it."""
    passages = sum(map(len, {item.context for item in items}))
    return passages + sum(len(item.question) + sum(map(len, item.options)) + 30 for item in items)


def answer(
    scorer: Scorer,
    sample: Sequence[Item],
    prompts: Sequence[Prompt],
    saved_in: Path,
    chunk_size: int,
    on_chunk: Callable[[Sequence[Item]], None],
) -> list[Reply]:
    replies = _saved_replies(saved_in)
    saved_in.parent.mkdir(parents=True, exist_ok=True)
    prompt_of = {item.id: prompt for item, prompt in zip(sample, prompts, strict=True)}
    for chunk in _chunks(sample, chunk_size):
        if asked := {i.id: prompt_of[i.id] for i in chunk if prompt_of[i.id].digest not in replies}:
            new = dict(zip(asked, _ask(scorer, list(asked.values())), strict=True))
            _check_finite(new)
            by_prompt = {asked[name].digest: reply for name, reply in new.items()}
            _save(saved_in, by_prompt)
            replies |= by_prompt
        on_chunk(chunk)
    found = [replies[prompt.digest] for prompt in prompts]
    if all(len(set(reply.loglikelihoods)) == 1 for reply in found):
        saved_in.unlink()
        raise UnusableAnswersError(
            "Every option of every item got the same log-likelihood, so any score would be that "
            "of always choosing the first. Check the model's weights and its backend."
        )
    return found


def _chunks(sample: Sequence[Item], size: int) -> Iterator[list[Item]]:
    chunk: list[Item] = []
    filled = 0
    for _, members in groupby(sample, key=lambda item: item.context or item.id):
        passage = list(members)
        chunk += passage
        filled += characters_to_read(passage)
        if filled >= size:
            yield chunk
            chunk, filled = [], 0
    if chunk:
        yield chunk


def _ask(scorer: Scorer, prompts: Sequence[Prompt]) -> Iterator[Reply]:
    pairs = [(prompt.context, ending) for prompt in prompts for ending in prompt.continuations]
    likelihoods = iter(scorer.loglikelihood(pairs))
    for prompt in prompts:
        own = list(islice(likelihoods, len(prompt.continuations)))
        yield Reply(tuple(one.value for one in own), tuple(one.truncated_tokens for one in own))


def _check_finite(replies: dict[str, Reply]) -> None:
    for item_id, reply in replies.items():
        if not all(map(math.isfinite, reply.loglikelihoods)):
            raise UnusableAnswersError(
                f"The model gave NaN or infinity for item {item_id}. Its weights may have "
                "diverged; if it runs in float16, try `dtype: bfloat16` or float32."
            )


def _save(path: Path, replies: dict[str, Reply]) -> None:
    line = json.dumps({name: [r.loglikelihoods, r.truncated_tokens] for name, r in replies.items()})
    with path.open("a") as file:
        # On a line of its own even if a kill tore the one before.
        file.write(f"\n{line}")


def _saved_replies(path: Path) -> dict[str, Reply]:
    replies = {}
    for line in path.read_text(errors="replace").splitlines() if path.exists() else ():
        try:
            chunk = json.loads(line)
        except ValueError:
            continue
        replies |= {
            name: Reply(tuple(values), tuple(cuts)) for name, (values, cuts) in chunk.items()
        }
    return replies
