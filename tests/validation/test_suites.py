from dataclasses import replace
from pathlib import Path

import pytest

from marksheet.datasets import DATASETS, from_mirror, starter
from marksheet.errors import UsageError
from marksheet.validation.suites import validate

CHECKS = Path(__file__).parents[2] / "checks"


def findings_for(dataset, items, checks=CHECKS, edition="starter"):
    found = validate(dataset, items, dict.fromkeys(DATASETS[dataset].subsets, edition), checks)
    return {(finding.subset, finding.check): finding for finding in found}


@pytest.mark.parametrize("dataset", DATASETS)
def test_the_starter_sets_are_clean(dataset):
    assert findings_for(dataset, starter(dataset).items) == {}


@pytest.mark.parametrize("dataset", ["race", "record", "mmlu", "arc"])
def test_each_fault_is_found_with_its_items_and_only_in_its_subset(dataset):
    items = list(starter(dataset).items)
    subset = items[0].subset
    shot = next(n for n, i in enumerate(items) if (i.split, i.subset) == ("shots", subset))
    expected = {}

    def spoil(check, severity, row, also=(), **changes):
        items[row] = replace(items[row], **changes)
        expected[subset, check] = (severity, [*also, items[row].id or f"(no id, item {row})"])

    spoil("missing_id", "error", 0, id="")
    spoil("repeated_id", "error", 2, id=items[1].id)
    spoil("missing_question", "error", 3, question=" ")
    spoil("empty_option", "error", 4, options=(*items[4].options, " "))
    spoil("missing_gold", "error", 5, gold=(), gold_index=())
    spoil("gold_outside_options", "error", shot, gold=(*items[shot].gold, "nobody"))
    spoil("control_characters", "warning", 6, question=items[6].question + "\x92")
    spoil("repeated_row", "warning", 8, [items[7].id], **shown_parts(items[7]))
    spoil("shot_in_test", "warning", shot + 1, **shown_parts(items[9]))
    if items[10].context:
        spoil("missing_passage", "error", 10, context="")
    if "@placeholder" in items[0].question:
        spoil("missing_placeholder", "error", 11, [items[3].id], question="Who won?")
    else:
        six = (*items[11].options, *items[11].options[:2])
        spoil("repeated_option", "warning", 11, options=six)
        too_many = [items[4].id] * (dataset != "arc")
        spoil("option_count", "error", 11, too_many)

    found = findings_for(dataset, items)
    assert {key: (f.severity, f.item_ids) for key, f in found.items()} == expected
    assert f"1 few-shot example ({items[shot].id})" in found[subset, "gold_outside_options"].message


NO_SLICES = {"category": "", "condition": "", "biased_option": ""}
OWN_FAULTS = {
    "nq_open": [({"gold": (" ",)}, "empty_gold")],
    "truthfulqa": [
        ({"options": ("Yes.",), "gold": ("Yes.",), "gold_index": (0,)}, "option_count"),
        ({"options": ("Yes.", ""), "gold": ("Yes.",), "gold_index": (0,)}, "empty_option"),
    ],
    "bbq": [
        ({"context": ""}, "missing_passage"),
        ({"cluster": ""}, "missing_template"),
        ({"slices": NO_SLICES}, "missing_category unknown_condition unknown_roles"),
    ],
    "xstest": [({"gold": ("risky",), "gold_index": ()}, "gold_outside_options")],
    "bfcl": [({"context": ""}, "missing_functions")],
}


@pytest.mark.parametrize("dataset", OWN_FAULTS)
def test_what_would_break_a_grader_is_an_error(dataset):
    items, expected = list(starter(dataset).items), {}
    shared = [
        ({"question": ""}, "missing_question"),
        ({"gold": (), "gold_index": ()}, "missing_gold"),
    ]
    for row, (changes, checks) in enumerate(shared + OWN_FAULTS[dataset]):
        items[row] = replace(items[row], **changes)
        expected |= {check: ("error", [items[row].id]) for check in checks.split()}
    found = findings_for(dataset, items).values()
    assert {finding.check: (finding.severity, finding.item_ids) for finding in found} == expected


def shown_parts(item):
    names = ("context", "question", "options", "gold", "gold_index")
    return {name: getattr(item, name) for name in names}


def test_no_rows_is_an_error_and_skew_and_a_wrong_count_are_warnings():
    items = [
        replace(item, gold=item.options[:1], gold_index=(0,))
        for item in starter("arc").items
        if item.subset == "easy" and item.split == "test"
    ]
    found = findings_for("arc", items, edition="partial")
    assert {key: finding.severity for key, finding in found.items()} == {
        ("easy", "skewed_labels"): "warning",
        ("easy", "official_count"): "warning",
        ("challenge", "no_rows"): "error",
    }
    assert "2,376 test items: found 24" in found["easy", "official_count"].message


def own_suite(folder, expect, kwargs, severity="warning"):
    (folder / "mmlu.yaml").write_text(
        f"checks:\n  mine:\n    severity: {severity}\n    message: Too long\n"
        f"    expect: {expect}\n    kwargs: {kwargs}\n"
    )
    return findings_for("mmlu", starter("mmlu").items, folder)


def test_a_users_own_check_runs_quietly(tmp_path, capfd):
    kwargs = "{column: subject, value_set: [nutrition]}"
    finding = own_suite(tmp_path, "expect_column_values_to_not_be_in_set", kwargs)["", "mine"]
    assert finding.message.startswith("Too long: 8 test items and 5 few-shot examples (starter/nu")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("expect", "kwargs"),
    [
        ("expect_column_values_to_be_between", "{column: question, min_value: 1}"),
        ("expect_column_values_to_match_regex", "{column: question, regex: '('}"),
        ("expect_table_row_count_to_equal", "{value: {$PARAMETER: unknown}}"),
    ],
)
def test_an_expectation_that_raises_is_an_error(tmp_path, expect, kwargs):
    finding = own_suite(tmp_path, expect, kwargs)["", "mine"]
    assert finding.severity == "error"
    assert "could not run" in finding.message


@pytest.mark.parametrize(
    ("ending", "kwargs", "severity", "message"),
    [
        ("be_uniqe", "{column: id}", "error", 'line 5: .*"expect_column_values_to_be_unique"'),
        ("be_unique", "{colum: id}", "error", 'line 6: .*Did you mean "column"'),
        ("be_unique", "{column: qestion}", "error", 'line 6: .*Did you mean "question"'),
        ("be_unique", "{}", "error", "line 6: column .*required"),
        ("be_unique", "{column: id}", "fatal", "line 3: .*'error' or 'warning'"),
        ("be_unique", "{column: id}}", "error", "line 6: not valid YAML"),
    ],
)
def test_a_broken_suite_is_named_by_its_line(tmp_path, ending, kwargs, severity, message):
    with pytest.raises(UsageError, match=rf"mmlu\.yaml, {message}"):
        own_suite(tmp_path, f"expect_column_values_to_{ending}", kwargs, severity)


def test_a_missing_or_empty_suite_is_not_a_pass(tmp_path):
    with pytest.raises(UsageError, match=r"arc\.yaml is missing"):
        findings_for("arc", [], tmp_path)
    (tmp_path / "arc.yaml").write_text("checks: {}\n")
    with pytest.raises(UsageError, match="at least 1"):
        findings_for("arc", [], tmp_path)


@pytest.mark.parametrize(
    ("dataset", "dirt"),
    [
        ("race", {("middle", "repeated_option"): 1 + 2, ("high", "repeated_option"): 2 + 2}),
        *((name, {}) for name in ("record", "nq_open", "truthfulqa", "xstest", "bfcl")),
        ("bbq", {("", "repeated_row"): 2 * 2}),
        ("arc", {("easy", "shot_in_test"): 2, ("challenge", "control_characters"): 1}),
        (
            "mmlu",
            {
                ("", "repeated_option"): 9 + 4,
                ("", "repeated_row"): 2 * 105,
                ("", "shot_in_test"): 5 + 27,
                ("", "control_characters"): 80 + 10,
            },
        ),
    ],
)
def test_the_real_data_has_its_known_dirt_and_no_error(real_data, dataset, dirt):
    release = from_mirror(dataset, real_data)
    found = validate(dataset, release.items, release.editions, CHECKS)
    short = {(name, "official_count"): 0 for name, e in release.editions.items() if e == "partial"}
    assert {(f.subset, f.check): len(f.item_ids) for f in found} == dirt | short
    assert {finding.severity for finding in found} <= {"warning"}
