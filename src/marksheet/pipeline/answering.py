"""Puts a paper's prompts to a model in chunks, saving each, so that a killed run goes on."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple
from itertools import groupby, islice
from pathlib import Path

from marksheet.backends.spec import Scorer
from marksheet.datasets import Item
from marksheet.errors import ModelError
from marksheet.tasks.benchmark import Generation
from marksheet.tasks.grading import ALL_TIE, Reply, options_all_tie
from marksheet.tasks.prompts import Prompt

# Characters times bytes of weights that a device gets through in about 20 seconds. A chunk's
# size is not measured, since its borders can move an answer by rounding.
_WORK_PER_CHUNK = {"cpu": 1e13, "mps": 1e14, "cuda": 4e15}
_CHARACTERS_PER_CHUNK = (2_000, 1_000_000)
_CHARACTERS_PER_WRITTEN_TOKEN = 8
_MOST_ITEMS_KEPT_TOGETHER = 48
# An endpoint's size and speed are unknown.
SERVED_CHUNK_CHARACTERS = 100_000


def chunk_characters(device: str, weight_bytes: int) -> int:
    least, most = _CHARACTERS_PER_CHUNK
    return int(min(max(_WORK_PER_CHUNK[device] / weight_bytes, least), most))


def characters_to_read(items: Sequence[Item], generation: Generation | None = None) -> int:
    """A measure of work in which a passage counts once, as the engine reads it."""
    passages = sum(map(len, {item.context for item in items}))
    each = 30 + (generation.max_tokens * _CHARACTERS_PER_WRITTEN_TOKEN if generation else 0)
    return passages + sum(len(item.question) + sum(map(len, item.options)) + each for item in items)


def answer(
    scorer: Scorer,
    sample: Sequence[Item],
    prompts: Sequence[Prompt],
    saved_in: Path,
    chunk_size: int,
    on_chunk: Callable[[int], None],
) -> list[Reply]:
    replies, generation = _saved_replies(saved_in), prompts[0].generation
    saved_in.parent.mkdir(parents=True, exist_ok=True)
    prompt_of = {item.id: prompt for item, prompt in zip(sample, prompts, strict=True)}
    for chunk in _chunks(sample, chunk_size, generation):
        if asked := {i.id: prompt_of[i.id] for i in chunk if prompt_of[i.id].digest not in replies}:
            new = dict(zip(asked, _ask(scorer, list(asked.values())), strict=True))
            _check_finite(new)
            by_prompt = {asked[name].digest: reply for name, reply in new.items()}
            _save(saved_in, by_prompt)
            replies |= by_prompt
        on_chunk(characters_to_read(chunk, generation))
    found = [replies[prompt.digest] for prompt in prompts]
    if options_all_tie(found):
        saved_in.unlink()
        raise ModelError(ALL_TIE)
    return found


def _chunks(
    sample: Sequence[Item], size: int, generation: Generation | None
) -> Iterator[list[Item]]:
    chunk: list[Item] = []
    filled = 0
    for _, members in groupby(sample, key=lambda item: item.cluster if item.context else item.id):
        # A passage stays whole, unless it is a template or a manual with very many questions.
        while passage := list(islice(members, _MOST_ITEMS_KEPT_TOGETHER)):
            chunk += passage
            filled += characters_to_read(passage, generation)
            if filled >= size:
                yield chunk
                chunk, filled = [], 0
    if chunk:
        yield chunk


def _ask(scorer: Scorer, prompts: Sequence[Prompt]) -> Iterator[Reply]:
    if generation := prompts[0].generation:
        written = scorer.generate([(prompt.context, generation.arguments) for prompt in prompts])
        yield from (Reply((), (one.truncated_tokens,), one.text) for one in written)
        return
    pairs = [(prompt.context, ending) for prompt in prompts for ending in prompt.continuations]
    likelihoods = iter(scorer.loglikelihood(pairs))
    for prompt in prompts:
        own = list(islice(likelihoods, len(prompt.continuations)))
        yield Reply(tuple(one.value for one in own), tuple(one.truncated_tokens for one in own))


def _check_finite(replies: dict[str, Reply]) -> None:
    for item_id, reply in replies.items():
        if not all(map(math.isfinite, reply.loglikelihoods)):
            raise ModelError(
                f"The model gave NaN or infinity for item {item_id}. Its weights may have "
                "diverged; if it runs in float16, try `dtype: bfloat16` or float32."
            )


def _save(path: Path, replies: dict[str, Reply]) -> None:
    line = json.dumps({name: astuple(reply) for name, reply in replies.items()})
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
        for name, (values, cuts, text) in chunk.items():
            replies[name] = Reply(tuple(values), tuple(cuts), text)
    return replies
