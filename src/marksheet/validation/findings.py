"""What validation found, in the shape that is stored and shown."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

# An error stops the benchmarks that read the subset; a warning is stored and the run goes on.
Severity = Literal["error", "warning"]


class Finding(BaseModel):
    model_config = ConfigDict(frozen=True)

    dataset: str
    subset: str
    check: str
    severity: Severity
    message: str
    # Empty where the finding is about the subset as a whole, such as its count.
    item_ids: list[str] = []
