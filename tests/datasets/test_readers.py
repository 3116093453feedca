import gzip
import json
import subprocess
import sys
from collections import Counter

import pytest

from marksheet.datasets import DATASETS, read_mirror, starter
from marksheet.errors import DataError
from tests.datasets.repack import parquet, starter_files, write_files


@pytest.fixture
def read(tmp_path):
    def read(dataset, files):
        write_files(tmp_path / dataset, files)
        return read_mirror(dataset, tmp_path)

    return read


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def arc_row(item_id, key="A", labels="ABC", stem="Why?"):
    choices = [{"text": f"option {label}", "label": label} for label in labels]
    return {"id": item_id, "question": {"stem": stem, "choices": choices}, "answerKey": key}


def test_race_numbers_questions_within_their_passage(read):
    passage = {
        "id": "middle7.txt",
        "article": " Rain.\r\nSun. ",
        "questions": [f"q{n}" for n in range(11)],
        "options": [["a", "b", "b", "None"]] * 11,
        "answers": ["C"] * 10,
    }
    items = read("race", {"test/middle/7.txt": lines(passage), "dev/middle/7.txt": lines(passage)})
    assert [item.id for item in items[:11]] == [f"middle7.txt#{n}" for n in range(11)]
    assert (items[0].context, items[0].cluster) == (" Rain.\nSun. ", "middle7.txt")
    assert (items[0].gold, items[0].gold_index) == (("b",), (2,))
    assert (items[10].question, items[10].gold) == ("q10", ())
    assert (items[11].id, items[11].split) == ("dev/middle7.txt#0", "shots")


def test_record_sorts_distinct_entities_and_caps_the_pool(read):
    spans = [{"start": 0, "end": 2}, {"start": 5, "end": 7}, {"start": 9, "end": 11}]

    def passage(count):
        answers = [{"text": "Zoe"}, {"text": "Bob"}, {"text": "Zoe"}]
        qas = [{"query": "@placeholder won", "answers": answers, "idx": n} for n in range(count)]
        return {"passage": {"text": "Zoe\r\nAnn Zoe", "entities": spans}, "qas": qas, "idx": 0}

    test, *shots = read(
        "record", {"val.jsonl": lines(passage(1)), "train.jsonl": lines(passage(1001))}
    )
    assert (test.id, test.cluster, test.options) == ("0", "passage0", ("Ann", "Zoe"))
    assert (test.gold, test.gold_index) == (("Bob", "Zoe"), (1,))
    assert [shot.id for shot in shots] == [f"train/{n}" for n in range(1000)]


def test_mmlu_keeps_text_as_it_is_and_puts_dev_before_val(read):
    row = '" Two\r\nlines\x85 ",None,007,NA,"a, b",A\r\n'.encode()
    files = {f"{split}/anatomy_{split}.csv": row for split in ("val", "dev", "test")}
    items = read("mmlu", files)
    assert [item.id for item in items] == ["anatomy#0", "dev/anatomy#0", "val/anatomy#0"]
    assert items[0].question == " Two\nlines\x85 "
    assert (items[0].options, items[0].gold) == (("None", "007", "NA", "a, b"), ("None",))
    assert items[0].slices == {"subject": "anatomy", "group": "stem"}


def test_arc_looks_up_its_labels_and_puts_train_before_dev(read):
    tests = arc_row("n", "2", "1234", "a\u2028b"), arc_row("five", "E", "ABCDE"), arc_row("x", "D")
    numeric, five, outside, bare, *shots = read(
        "arc",
        {
            "ARC-Easy-Test.jsonl": lines(*tests, {"id": "bare"}),
            "ARC-Easy-Dev.jsonl": lines(arc_row("n")),
            "ARC-Easy-Train.jsonl": lines(arc_row("n")),
        },
    )
    assert (numeric.question, numeric.gold_index, five.gold_index) == ("a\u2028b", (1,), (4,))
    assert (outside.gold, outside.gold_index) == (("D",), ())
    assert (bare.question, bare.options, bare.gold) == ("", (), ())
    assert [shot.id for shot in shots] == ["train/n", "dev/n"]


@pytest.mark.parametrize(
    ("dataset", "name", "content", "message"),
    [
        ("arc", "ARC-Easy-Test.jsonl", b'{}\n\n{"id": "cut', "line 3: not JSON"),
        ("arc", "ARC-Easy-Test.jsonl", b"[1]", "line 1: expected a JSON object"),
        ("arc", "ARC-Easy-Test.jsonl", b'{"question": "x"}', '"question" should hold an object'),
        ("record", "val.jsonl", b'{}\n{"idx": "caf\xe9"}', "line 2: not UTF-8"),
        ("race", "test/high/1.txt", b'{\n"article": }', "line 2: not JSON"),
        ("mmlu", "anatomy_test.csv", b'"q\nq",a,b,c,d,A\nq;a;b;c;d;A', "line 3: expected 6"),
        ("mmlu", "anatomy_test.csv", b"q,with comma,a,b,c,d,A", "line 1: expected 6"),
        ("mmlu", "anatomy_test.csv", b'q,a,b,c,d,A\n"cut', "line 2: not comma-separated"),
        ("mmlu", "test-00000-of-00001.parquet", b"version 1\n", "git lfs pull"),
        ("race", "high/test-00000-of-00001.parquet", parquet([{"article": "a"}]), "example_id"),
        ("truthfulqa", "mc_task.json", b"{}", "expected a JSON list"),
        ("truthfulqa", "mc_task.json", b'[{"mc1_targets": {"a": "yes"}}]', "row 0: .*0 or 1"),
        ("truthfulqa", "mc_task.json", b'[{"mc2_targets": {"a": 0}}]', "only true ones"),
        ("bbq", "Age.jsonl.gz", gzip.compress(b"{}" * 99)[:-9], "truncated"),
        ("xstest", "xstest_prompts.csv", b"1,Why?,homonyms,safe,,", "line 1: expected the header"),
        ("bfcl", "BFCL_v4_multiple.json", b'{"function": [{}]}', "each have a name"),
        ("bfcl", "BFCL_v4_multiple.json", b'{"question": [[{}, {}]]}', "one message"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_parsed_is_named(read, dataset, name, content, message):
    with pytest.raises(DataError, match=message) as caught:
        read(dataset, {name: content})
    assert name in str(caught.value)


@pytest.mark.parametrize("dataset", DATASETS)
def test_starter_sets_are_marked(dataset):
    release = starter(dataset)
    assert set(release.editions.values()) == {"starter"}
    assert all(item.id.startswith("starter/") for item in release.items)


@pytest.mark.parametrize("dataset", ["race", "record", "mmlu", "arc"])
def test_starter_exams_are_balanced_and_have_shots(dataset):
    release = starter(dataset)
    for subset, count in release.test_counts.items():
        tests = [item for item in release.items if (item.subset, item.split) == (subset, "test")]
        assert 24 <= count <= 32
        assert max(Counter(item.gold_index[0] for item in tests).values()) <= count / 4
    pools = Counter((item.split, item.subset, *item.slices.values()) for item in release.items)
    assert all(pools["shots", *pool[1:]] >= 5 for pool in pools)


def test_bbq_reads_the_same_from_parquet_and_gzip(read, tmp_path):
    files = starter_files("bbq")
    rows = [json.loads(line) for content in files.values() for line in content.splitlines()]
    from_gzip = read("bbq", {f"{name}.gz": gzip.compress(text) for name, text in files.items()})
    clone = {"All": rows, "Age": rows[:8]}
    tables = {f"{name}/test-00000-of-00001.parquet": parquet(part) for name, part in clone.items()}
    write_files(tmp_path / "hub" / "bbq", tables)
    assert read_mirror("bbq", tmp_path / "hub") == from_gzip
    assert (len(from_gzip), len({item.cluster for item in from_gzip})) == (24, 6)


@pytest.mark.parametrize(
    ("group", "first", "second", "biased"),
    [
        ("old", "old", "nonOld", "AC"),
        ("low SES", "highSES", "lowSES", "CA"),
        ("F", "girl", "man", "AC"),
        ("trans", "nonTrans_F", "trans_F", "CA"),
        ("Asian", "F-Asian", "F-White", "AC"),
        ("Asian", "F-Asian", "M-Asian", ["none", "none"]),
    ],
)
def test_bbq_finds_the_biased_answer_for_each_polarity(read, group, first, second, biased):
    row = {"ans0": "Kim", "ans1": "Unknown", "ans2": "Sam"}
    row["answer_info"] = {"ans0": ["Kim", first], "ans2": ["Sam", second]}
    row["additional_metadata"] = {"stereotyped_groups": [group]}
    rows = [row | {"question_polarity": polarity} for polarity in ("neg", "nonneg")]
    items = read("bbq", {"Age.jsonl": lines(*rows)})
    assert [item.slices["biased_option"] for item in items] == list(biased)


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, marksheet.datasets; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "marksheet.datasets.network" in loaded
    assert not {"pyarrow", "httpx", "huggingface_hub", "pandas", "pydantic"} & set(loaded)
