"""One subset's items as the table that a suite checks.

Great Expectations gives wrong answers on list columns, so what there is to know about the options
and the gold answers is derived here as scalars. docs/data.md describes each column.
"""

import re
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from marksheet.datasets.items import Item

# C0 and C1 controls, but for tab and newline.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def item_table(items: Sequence[Item]) -> pd.DataFrame:
    """Row `n` describes `items[n]`. Needs at least one test item."""
    hashes = [item.question_hash for item in items]
    tests = [item for item in items if item.split == "test"]
    test_hashes = {key for key, item in zip(hashes, items, strict=True) if item.split == "test"}
    positions = Counter(map(_gold_position, tests))
    slice_names = sorted({name for item in items for name in item.slices})
    return pd.DataFrame(
        {
            **{name: item.slices.get(name, "") for name in slice_names},
            "id": item.id,
            "split": item.split,
            "cluster": item.cluster,
            "context": item.context,
            "question": item.question,
            "question_hash": key,
            "in_test_set": key in test_hashes,
            "option_count": len(item.options),
            "empty_options": sum(not option.strip() for option in item.options),
            "repeated_options": len(item.options) - len(set(item.options)),
            "gold_count": len(item.gold),
            "empty_golds": sum(not answer.strip() for answer in item.gold),
            "gold_outside_options": _gold_outside_options(item),
            "gold_position": _gold_position(item),
            "gold_position_share": positions[_gold_position(item)] / len(tests),
            "control_characters": len(
                _CONTROL.findall("".join((item.context, item.question, *item.options)))
            ),
        }
        for item, key in zip(items, hashes, strict=True)
    )


def _gold_position(item: Item) -> int:
    return item.gold_index[0] if item.gold_index else -1


def _gold_outside_options(item: Item) -> int:
    # By place as well as text: a bad key "E" may equal an option's text by chance.
    placed = {item.options[index] for index in item.gold_index if 0 <= index < len(item.options)}
    return sum(answer not in placed for answer in item.gold)
