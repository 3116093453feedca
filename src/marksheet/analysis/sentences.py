"""Verdicts in plain words."""

from marksheet.analysis.comparison import Comparison
from marksheet.counting import amount
from marksheet.store.runs import VerdictRow

_SUMMARY_NAMES = {"composite": "the composite", "overall": "the mean over all items"}


def points(fraction: float | None, *, signed: bool = False) -> str:
    if fraction is None:
        return ""
    # Adding 0.0 turns a rounded -0.0 into 0.0.
    rounded = round(100 * fraction, 1) + 0.0
    return f"{rounded:+.1f}" if signed and rounded else f"{rounded:.1f}"


def summarise(comparison: Comparison) -> str:
    sentence = _verdict_sentence(comparison)
    return f"On starter data only: {sentence}" if comparison.starter else sentence


def _verdict_sentence(comparison: Comparison) -> str:
    model, composite = comparison.model, comparison.composite
    against = f"against {comparison.baseline}"
    if alarms := comparison.alarms:
        worst = min(alarms, key=lambda row: (row.level != "benchmark", row.delta or 0))
        others = [row_name(row) for row in alarms if row is not worst]
        also = f"; also {', '.join(others)}" if others else ""
        if worst.verdict != "regressed" or not worst.gated:
            return f"{model} is under its floor of {points(worst.floor)} on {worst.name}{also}."
        return f"{model} regressed {against}: {row_name(worst)} {_moved(worst)}{also}."
    if comparison.baseline is None:
        return f"{model} has no baseline yet, so there is nothing to compare it with."
    if composite.verdict == "not_comparable":
        reasons = dict.fromkeys(row.reason for row in comparison.rows if row.reason)
        return f"{model} cannot be compared with {comparison.baseline} ({next(iter(reasons))})."
    skipped = [row.name for row in comparison.rows if row.verdict == "not_comparable"]
    apart = f", leaving out {', '.join(skipped)}" if skipped else ""
    if composite.verdict == "unchanged":
        return f"{model} is unchanged: its answers are those of {comparison.baseline}{apart}."
    if composite.verdict == "inconclusive":
        return (
            f"{model} is inconclusive {against}{apart}: nothing gated regressed, but the composite "
            f"{_moved(composite)}, which does not rule out a drop."
        )
    return f"{model} {composite.verdict} {against}{apart}: the composite {_moved(composite)}."


def remark(row: VerdictRow) -> str:
    """What a reader needs beside a row's verdict."""
    remarks = [row.reason] if row.reason else []
    if row.floor_broken:
        remarks.append(f"under its floor of {points(row.floor)}")
    if row.standing and row.standing > 1:
        remarks.append(f"has stood for {row.standing} runs")
    if row.verdict == "inconclusive":
        settles = row.items_needed is not None and row.items_needed <= (row.available or 0)
        remarks.append(
            f"about {row.items_needed:,} items would settle it"
            if settles
            else "too small to settle at this tolerance"
        )
    if row.level == "axis" and row.verdict == "regressed":
        remarks.append("an axis is shown, not gated")
    if row.level == "benchmark" and row.verdict != "not_comparable":
        remarks += [] if row.gated else ["advisory"]
        remarks += [f"{amount(row.left_out, 'item')} not on both sides"] if row.left_out else []
    return "; ".join(remarks)


def row_name(row: VerdictRow) -> str:
    return _SUMMARY_NAMES.get(row.level, row.name)


def _moved(row: VerdictRow) -> str:
    interval = f"{points(row.low, signed=True)} to {points(row.high, signed=True)}"
    return f"moved {points(row.delta, signed=True)} points (95% interval {interval})"
