"""Reads checks/<dataset>.yaml into Great Expectations objects, naming the line of any mistake."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from great_expectations.expectations.expectation import Expectation
from great_expectations.expectations.registry import (
    get_expectation_impl,
    list_registered_expectation_implementations,
)
from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from pydantic.v1 import ValidationError as ArgumentsError

from marksheet.errors import UsageError, suggest
from marksheet.validation.findings import Severity
from marksheet.yaml_files import YamlFile, read_yaml

Rows = Literal["all", "test", "shots"]

# Great Expectations takes these beside an expectation's own arguments; here they are ours to set.
_RESERVED = {"id", "meta", "batch_id", "severity", "result_format", "catch_exceptions"}


class Check(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    severity: Severity
    message: str
    expect: str
    kwargs: dict[str, Any] = {}
    rows: Rows = "all"
    skip_starter: bool = False


class _Checks(BaseModel):
    model_config = ConfigDict(extra="forbid")

    checks: dict[Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9_]*$")], Check] = Field(
        min_length=1
    )


@dataclass(frozen=True)
class SuiteFile:
    checks: dict[str, Check]
    file: YamlFile

    def expectation(self, name: str) -> Expectation:
        """A new object each time, since one cannot belong to two of the library's suites."""
        check, keys = self.checks[name], ("checks", name)
        known = list_registered_expectation_implementations()
        if check.expect not in known:
            cure = suggest(check.expect, known)
            raise self.file.error(
                (*keys, "expect"), f'unknown expectation "{check.expect}". {cure}'
            )
        kind = get_expectation_impl(check.expect)
        allowed = [argument for argument in kind.__fields__ if argument not in _RESERVED]
        for argument in check.kwargs:
            if argument not in allowed:
                message = f'{check.expect} takes no "{argument}". {suggest(argument, allowed)}'
                raise self.file.error((*keys, "kwargs", argument), message)
        try:
            return kind(**check.kwargs, meta={"check": name})
        except ArgumentsError as error:
            first = error.errors()[0]
            argument = str(first["loc"][0]).replace("__root__", "kwargs")
            message = f"{argument} of {check.expect}: {first['msg']}."
            raise self.file.error((*keys, "kwargs", argument), message) from None

    def require_columns(self, columns: Collection[str]) -> None:
        for name, check in self.checks.items():
            column = check.kwargs.get("column")
            if column is not None and column not in columns:
                raise self.file.error(
                    ("checks", name, "kwargs", "column"),
                    f'unknown column "{column}". {suggest(str(column), columns)}',
                )


def read_suite(path: Path) -> SuiteFile:
    shown_as = f"{path.parent.name}/{path.name}"
    if not path.is_file():
        raise UsageError(
            f"{shown_as} is missing, and no dataset is scored unchecked. "
            "Restore it, or copy it from a workspace that `marksheet init` has just made."
        )
    file = read_yaml(path, shown_as)
    suite = SuiteFile(file.validate(_Checks).checks, file)
    for name in suite.checks:
        suite.expectation(name)
    return suite
