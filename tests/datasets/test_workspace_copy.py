from dataclasses import replace

import pytest

from marksheet.datasets import (
    DATASETS,
    HandEditError,
    fullness,
    load_release,
    save_release,
    starter,
    verify_release,
    workspace_copy,
)
from marksheet.errors import DataError
from tests.datasets.repack import files_in


@pytest.mark.parametrize("dataset", DATASETS)
def test_a_release_survives_saving_with_the_same_bytes_anywhere(tmp_path, dataset):
    release = starter(dataset)
    odd = replace(release.items[0], question="caf\xe9\x85\u2028\r\n")
    release = replace(release, items=(odd, *release.items[1:]))
    save_release(release, tmp_path / "a")
    assert load_release(tmp_path / "a") == release
    save_release(load_release(tmp_path / "a"), tmp_path / "b")
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")
    info = verify_release(tmp_path / "a")
    assert (info.test_counts, fullness(info)) == (release.test_counts, fullness(release))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("items.jsonl", b"kitten", b"puppy"),
        ("source.json", b'"starter"', b'"official"'),
        ("source.json", b'"format": 1', b'"format": 2'),
        ("source.json", b"{", b"\xff"),
    ],
)
def test_a_hand_edit_is_named_and_deleting_the_file_clears_it(tmp_path, name, old, new):
    path = tmp_path / "race" / name
    save_release(starter("race"), path.parent)
    path.write_bytes(path.read_bytes().replace(old, new))
    for read in (verify_release, load_release):
        with pytest.raises(HandEditError, match=rf"{name} was edited.*corrections/race\.yaml"):
            read(path.parent)
    path.unlink()
    assert verify_release(path.parent) is None


def test_a_kill_between_the_two_writes_is_not_a_hand_edit(tmp_path, monkeypatch):
    save_release(starter("race"), tmp_path)
    write_text = workspace_copy.write_text

    def die_after_one(path, text):
        write_text(path, text)
        raise KeyboardInterrupt

    monkeypatch.setattr(workspace_copy, "write_text", die_after_one)
    with pytest.raises(KeyboardInterrupt):
        save_release(starter("arc"), tmp_path)
    assert verify_release(tmp_path) is None


def test_a_newer_format_asks_for_an_upgrade(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(workspace_copy, "FORMAT_VERSION", 99)
        save_release(starter("arc"), tmp_path)
    with pytest.raises(DataError, match=r"format 99.*Upgrade"):
        verify_release(tmp_path)
