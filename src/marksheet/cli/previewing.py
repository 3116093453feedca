"""Prints a dry run."""

from marksheet.cli.printing import print_table, say
from marksheet.pipeline.preview import Preview
from marksheet.report.tables import Table


def print_preview(preview: Preview) -> None:
    for name, prompt in preview.prompts.items():
        say(f"\nA prompt of {name}, before any chat template", "bold")
        say(prompt.context)
        say("Then each of: " + " | ".join(map(repr, prompt.continuations)), "dim")
    rows = [
        [job.model, job.benchmark, job.action, job.edition]
        + [f"{count:,}" for count in (job.items, job.tokens, job.distinct_tokens)]
        for job in preview.jobs
    ]
    total = sum(job.distinct_tokens for job in preview.jobs)
    print_table(
        Table(
            title="Dry run: nothing was scored",
            columns=["Model", "Benchmark", "Would", "Edition", "Items", "Tokens", "Distinct"],
            rows=rows,
            right=range(4, 7),
            below=[f"With each shared prefix counted once, there are {total:,} tokens to read."],
        )
    )
    for problem in preview.problems:
        say(problem, "red")
