"""Scores and verdicts for the bulk of a made-up history, at a fiftieth of the gate's cost.

Headline scores and slices are exact. Other metrics are left out, calibration is carried on from
the last night that was judged in full, and verdicts come from a normal approximation that knows
no clusters. They are fit to fill pages and tables, and for nothing else.
"""

import math
from collections import defaultdict
from dataclasses import asdict
from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from marksheet.analysis.columns import as_array
from marksheet.stats import score_interval
from marksheet.stats.composite import axis_factors, composite_factors
from marksheet.store.runs import Score, ScorecardRow, SliceScore, VerdictRow

_Z_95, _Z_GATE, _TOLERANCE = 1.96, 2.5, 0.01


class Sketcher:
    def __init__(self, archive, follow_previous):
        self._archive, self._follow_previous = archive, follow_previous
        self._last, self._baselines, self._standing = {}, {}, {}
        self._scores = lru_cache(maxsize=400)(self._read_scores)
        self._groups = lru_cache(self._read_groups)

    def note(self, run, accepted=None):
        """Follow each run, sketched or not, and move baselines as the gate would."""
        rose = {r.model for r in run.verdicts if (r.level, r.verdict) == ("composite", "improved")}
        for entry in run.entries:
            key = (entry.model, entry.benchmark)
            base = self._baselines.get(key)
            moves = entry.model in (accepted, *self._follow_previous)
            if base is None or base.protocol != entry.protocol or moves:
                self._baselines[key] = entry
            elif entry.model in rose:
                self._baselines[key] = self._last[key]
            self._last[key] = entry
        self._standing |= {(row.model, row.name): row for row in run.verdicts}

    def scored(self, entry):
        last = self._last[entry.model, entry.benchmark]
        if entry.result_id == last.result_id:
            return last.model_copy(update=dict(entry) | {"seconds": 0.0})
        scores, (clusters, slices) = self._scores(entry.result_id), self._groups(entry.sheet)

        def figure(rows):
            found = asdict(score_interval(scores[rows], clusters[rows]))
            return {"metric": last.scores[0].metric, "n": len(rows), **found}

        figures = {
            "scores": [Score(**figure(np.arange(len(scores))))],
            "slices": [SliceScore(slice=k, name=n, **figure(rows)) for (k, n), rows in slices],
            "seconds": entry.sample_size / 100,
        }
        return last.model_copy(update=dict(entry) | figures)

    def judged(self, run):
        scorecards, verdicts, by_model = [], [], defaultdict(list)
        for entry in run.entries:
            by_model[entry.model].append(entry)
        for model, entries in by_model.items():
            members = [member for entry in entries for member in self._members(entry)]
            parts = {member.name: member for member in members}
            verdicts += [
                self._verdict(e, "benchmark", e.benchmark, [(1, parts[e.benchmark])])
                for e in entries
            ]
            rows = [("axis", axis, factors) for axis, factors in axis_factors(members).items()]
            for level, name, factors in [
                *rows,
                ("composite", "composite", composite_factors(members, {})),
            ]:
                terms = [(factor, parts[member]) for member, factor in factors.items()]
                value = sum(factor * (m.value - m.chance) for factor, m in terms)
                reach = math.hypot(*(factor * m.reach for factor, m in terms))
                bounds = {"value": value, "low": value - reach, "high": value + reach}
                scorecards.append(
                    ScorecardRow(model=model, level=level, name=name, starter=False, **bounds)
                )
                verdicts.append(self._verdict(entries[0], level, name, terms))
        return run.model_copy(update={"scorecards": scorecards, "verdicts": verdicts})

    def _members(self, entry):
        base, score = self._baselines[entry.model, entry.benchmark], entry.scores[0]
        moves = self._scores(entry.result_id) - self._scores(base.result_id)
        lost, won = (int(np.count_nonzero(side)) for side in (moves < 0, moves > 0))
        own = {"name": entry.benchmark, "axis": entry.axis, "weight": entry.weight, "n": score.n}
        own |= {"value": score.value, "chance": entry.chance, "reach": score.high - score.value}
        own |= {"lost": lost, "won": won, "delta": (won - lost) / score.n}
        own |= {"error": math.sqrt(lost + won + 2) / score.n, "same": entry.origin == base.origin}
        yield SimpleNamespace(**own)
        if (now := entry.calibration) and entry.weight:
            own |= {"name": f"{entry.benchmark}/c", "axis": "calibration", "lost": 0, "won": 0}
            own |= {"value": now.skill, "chance": 0, "reach": now.high - now.skill}
            yield SimpleNamespace(**own | {"delta": now.skill - base.calibration.skill})

    def _verdict(self, entry, level, name, terms):
        delta = sum(factor * m.delta for factor, m in terms)
        error = math.hypot(*(factor * m.error for factor, m in terms))
        value = sum(f * (m.value - (level != "benchmark") * m.chance) for f, m in terms)
        verdict, standing = "held" if delta - _Z_95 * error > -_TOLERANCE else "inconclusive", None
        if all(member.same for _, member in terms):
            verdict = "unchanged"
        elif abs(delta) >= max(_Z_GATE * error, _TOLERANCE):
            verdict, last = (
                "regressed" if delta < 0 else "improved",
                self._standing.get((entry.model, name)),
            )
            standing = last.standing + 1 if last and last.verdict == verdict else 1
        return VerdictRow(
            model=entry.model,
            level=level,
            name=name,
            verdict=verdict,
            gated=level != "axis",
            metric=entry.scores[0].metric if level == "benchmark" else "above_chance",
            baseline_model=entry.model,
            baseline_run_id=self._baselines[entry.model, entry.benchmark].run_id,
            baseline_value=value - delta,
            candidate_value=value,
            delta=delta,
            low=delta - _Z_95 * error,
            high=delta + _Z_95 * error,
            p_adjusted=min(4 * math.erfc(abs(delta) / error / math.sqrt(2)), 1),
            n=sum(member.n for _, member in terms),
            tolerance=_TOLERANCE,
            right_to_wrong=sum(member.lost for _, member in terms),
            wrong_to_right=sum(member.won for _, member in terms),
            standing=standing,
        )

    def _read_scores(self, result_id):
        return as_array(self._archive.answers_table(result_id, ["score"])[0])

    def _read_groups(self, sheet):
        clusters, pairs = self._archive.sheet_table(sheet, ["cluster", "slices"]).columns
        slices = defaultdict(list)
        for row, own in enumerate(pairs.to_pylist()):
            for pair in own:
                slices[pair].append(row)
        numbers = np.unique(as_array(clusters), return_inverse=True)[1]
        return numbers, [(pair, np.array(slices[pair])) for pair in sorted(slices)]
