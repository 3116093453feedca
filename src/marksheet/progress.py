"""How slow work tells a person what it is doing, without knowing where they read it."""

from typing import Protocol


class Progress(Protocol):
    def say(self, message: str) -> None:
        """Something worth knowing."""

    def warn(self, message: str) -> None:
        """Something that the person should act on."""

    def advance(self, label: str, done: float, total: float | None) -> None:
        """Move the bar called `label`. It ends when `done` reaches `total`."""
