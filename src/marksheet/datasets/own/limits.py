"""How large a file may be. Each limit is checked before the work that it bounds."""

from marksheet.errors import DataError

MEGABYTE = 1_000_000
MOST_BYTES = 50 * MEGABYTE
MOST_UNPACKED_BYTES = 200 * MEGABYTE
MOST_ROWS = 100_000
MOST_CELLS = 5_000_000


def check_size(amount: int, limit: int, unit: str, shown_as: str) -> None:
    if amount > limit:
        raise DataError(
            f"{shown_as} is over the limit of {limit:,} {unit}. "
            "Remove what is not needed, or split it into several benchmarks."
        )
