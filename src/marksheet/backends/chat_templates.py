"""What a model's chat template may do that would move its scores."""

from dataclasses import replace
from datetime import date
from typing import Any

from marksheet.backends.spec import Written

# The one that Llama 3's templates write where they have no clock.
_DATE = date(2024, 7, 26)
# transformers hands a template no functions but its own, so a macro shadows its clock.
_FILL_IN = "".join(f"|replace('%{code}', '{_DATE:%{code}}')" for code in "aAbBdHmMSyY")
_CLOCK = "{% macro strftime_now(format) %}{{ format" + _FILL_IN + " }}{% endmacro %}"


def fix_date(lm: Any) -> None:
    """Some templates write today's date, so the same weights would get new prompts each night."""
    template = getattr(getattr(lm, "tokenizer", None), "chat_template", None)
    if isinstance(template, str) and "strftime_now" in template:
        lm.tokenizer.chat_template = _CLOCK + template


def mark_unfinished_reasoning(lm: Any, prompt: str, written: Written) -> Written:
    """Where the template opens the reasoning, a reply cut off in it would pass for an answer."""
    if getattr(lm, "think_end_token", None):  # lm-eval has removed the end, if there was one
        return written
    if prompt.rstrip().endswith("<think>") and "</think>" not in written.text:
        return replace(written, text=f"<think>{written.text}")
    return written
