"""Arguments that several commands take."""

from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with metrics as fractions.")]
Models = Annotated[
    list[str] | None, typer.Option(metavar="KEY", help="Only this model. Repeatable.")
]
Benchmarks = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="Only this benchmark. Repeatable.")
]
Run = Annotated[
    str | None,
    typer.Argument(help="A run's id, or its start. By default the latest.", show_default=False),
]
Strict = Annotated[
    bool,
    typer.Option(
        "--strict",
        help="Exit 4 if the composite, or a benchmark with its own tolerance, is not settled.",
    ),
]
