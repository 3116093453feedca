"""ReCoRD: fill a query's blank with one of the passage's entities."""

from marksheet.datasets.items import Item
from marksheet.tasks.benchmark import Form, Task


def _passage(item: Item) -> str:
    story, *highlights = item.context.strip().split("\n@highlight\n")
    return f"{story}\n\n" + "".join(f"  - {highlight}.\n" for highlight in highlights)


def _filled_queries(item: Item) -> list[str]:
    return [f"  - {item.question.replace('@placeholder', entity)}" for entity in item.options]


TASKS = (
    Task(
        "record", "record", "commonsense", {"cloze": Form(_passage, _filled_queries, ("em", "f1"))}
    ),
)
