"""Whether two results can be compared item by item. The gate, baselines and retention all ask."""

from dataclasses import dataclass

from marksheet.analysis.outcomes import Outcomes, line_up, load_outcomes
from marksheet.stats import MIN_SHARED_ITEMS
from marksheet.store.archive import Archive
from marksheet.store.runs import Entry


@dataclass(frozen=True)
class Pair:
    base: Entry
    candidate: Entry
    # On the items that they share, graded by the candidate's labels.
    before: Outcomes
    after: Outcomes
    left_out: int

    @property
    def identical(self) -> bool:
        return self.base.origin == self.candidate.origin


def pair_up(
    archive: Archive, base: Entry | None, candidate: Entry, role: str = "baseline"
) -> Pair | str:
    """The paired answers, or why there are none. `role` is what the reason calls the base."""
    if not candidate.paired:
        return why_unpaired(archive, candidate)
    if base is None:
        return "no baseline" if role == "baseline" else f"the {role} has no result on it"
    if not base.paired:
        return f"the {role} cannot be paired: {why_unpaired(archive, base)}"
    if base.starter != candidate.starter:
        return "starter data never pairs with real data"
    if base.protocol != candidate.protocol:
        return f"another protocol: the {role}'s is {base.protocol}"
    old, new = load_outcomes(archive, base), load_outcomes(archive, candidate)
    before, after = line_up(archive, [old, new], judge=new)
    if len(after) < MIN_SHARED_ITEMS and not (len(after) and base.origin == candidate.origin):
        return f"too few shared items: {len(after)}, where {MIN_SHARED_ITEMS} are needed"
    asked = len(new) if after is new else len({*old.item_id, *new.item_id})
    return Pair(base, candidate, before, after, asked - len(after))


def why_unpaired(archive: Archive, entry: Entry) -> str:
    if archive.has_lost(entry):
        return "its answers were damaged, and are set aside"
    if archive.result(entry.result_id).n == 0:
        return "it is a total without samples"
    return "its metric is no mean over items"
