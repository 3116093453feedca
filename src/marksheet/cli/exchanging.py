"""Commands that bring results in and take them out."""

from collections.abc import Callable

COMMANDS: dict[str, Callable[..., None]] = {}
