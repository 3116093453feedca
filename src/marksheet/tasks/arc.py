"""ARC: school science questions."""

from marksheet.tasks.benchmark import Form, Task, lettered_options, option_letters, option_texts

_FORMS = {
    "cloze": Form(
        lambda item: f"Question: {item.question}\nAnswer:", option_texts, ("acc_norm", "acc")
    ),
    "letter": Form(
        lambda item: f"Question: {item.question}\n{lettered_options(item)}\nAnswer:",
        option_letters,
        ("acc_norm", "acc"),
    ),
}

TASKS = (
    Task("arc_easy", "arc", "reasoning", _FORMS, subset="easy"),
    Task("arc_challenge", "arc", "reasoning", _FORMS, subset="challenge"),
)
