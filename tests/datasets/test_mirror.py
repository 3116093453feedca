import hashlib
import io
import tarfile
from dataclasses import replace
from itertools import pairwise

import pytest

from marksheet.datasets import DATASETS, from_mirror, fullness, read_mirror, starter
from marksheet.datasets.dataset import AuthorsFile, Subset
from marksheet.datasets.release import content_hash
from marksheet.datasets.starter_sets import STARTER_FOLDER
from marksheet.errors import DataError, UsageError
from tests.datasets.repack import archived, hub_files, starter_files, write_files

ARCHIVES = ["all.tar", "all.tar.gz", "all.zip"]


def as_people_keep_them(dataset, files):
    messy = {}
    for name, content in files.items():
        messy[f"new folder/{name}"] = b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n\r\n")
        folder, slash, base = name.rpartition("/")
        messy[f"{folder}{slash}._{base}"] = messy[f"__MACOSX/{name}"] = b"\x00\x05\x16\x07"
    return messy | {"README.txt": b"notes"}


def zipped_on_a_mac(dataset, files):
    return {"copy.zip": archived("copy.zip", as_people_keep_them(dataset, files))}


def in_every_form(dataset, files):
    return files | hub_files(dataset, files) | {name: archived(name, files) for name in ARCHIVES}


def only_tar(dataset, files):
    return {"all.tar.gz": archived("all.tar.gz", files)}


@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.parametrize(
    "form", [hub_files, only_tar, as_people_keep_them, zipped_on_a_mac, in_every_form]
)
def test_every_form_gives_the_same_items_in_the_same_order(tmp_path, dataset, form):
    write_files(tmp_path / dataset.upper(), form(dataset, starter_files(dataset)))
    release = from_mirror(dataset, tmp_path)
    assert list(release.items) == read_mirror(dataset, STARTER_FOLDER)
    assert set(release.editions.values()) == {"partial"}
    assert release.origin.startswith("mirror: ")
    assert "/" not in release.origin


def test_a_hub_clone_does_not_repeat_its_rows(tmp_path):
    files = starter_files("mmlu")
    one_subject = hub_files("mmlu", {k: v for k, v in files.items() if "astronomy" in k})
    clone = {name.replace("all/", "astronomy/"): content for name, content in one_subject.items()}
    write_files(tmp_path / "mmlu", clone | hub_files("mmlu", files))
    assert read_mirror("mmlu", tmp_path) == read_mirror("mmlu", STARTER_FOLDER)


def test_absent_empty_and_unknown_are_told_apart(tmp_path):
    assert from_mirror("arc", tmp_path) is None
    with pytest.raises(DataError, match='no folder "arc"'):
        read_mirror("arc", tmp_path)
    write_files(tmp_path / "arc", {"notes.txt": b"to do"})
    with pytest.raises(DataError, match=r"no ARC test items\. Put there ARC-V1"):
        from_mirror("arc", tmp_path)
    with pytest.raises(UsageError, match="nowhere cannot be read"):
        from_mirror("arc", tmp_path / "nowhere")
    with pytest.raises(UsageError, match='Did you mean "mmlu"'):
        from_mirror("mmul", tmp_path)


@pytest.mark.parametrize("name", ARCHIVES)
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_truncated_archive_is_an_error(tmp_path, name, kept):
    content = archived(name, starter_files("race"))
    write_files(tmp_path / "race", {name: content[: int(len(content) * kept)]})
    with pytest.raises(DataError, match=f"{name} is truncated or damaged .*again"):
        from_mirror("race", tmp_path)


def test_a_tar_cut_between_members_does_not_pass_for_a_small_one(tmp_path):
    content = archived("all.tar", starter_files("race"))
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        cut = archive.getmembers()[-1].offset
    write_files(tmp_path / "race", {"all.tar": content[:cut]})
    with pytest.raises(DataError, match="truncated"):
        from_mirror("race", tmp_path)


@pytest.mark.parametrize("name", ["all.tar", "all.zip"])
@pytest.mark.parametrize("member", ["../../val.jsonl", "{tmp}/val.jsonl"])
def test_a_member_that_points_outside_is_refused(tmp_path, name, member):
    files = {member.format(tmp=tmp_path): starter_files("record")["val.jsonl"]}
    write_files(tmp_path / "mirror" / "record", {name: archived(name, files)})
    with pytest.raises(DataError, match="points outside the archive"):
        from_mirror("record", tmp_path / "mirror")
    assert not list(tmp_path.rglob("val.jsonl"))


def test_two_versions_of_one_file_are_not_chosen_between(tmp_path):
    content = starter_files("record")["val.jsonl"]
    write_files(tmp_path / "record", {"a/val.jsonl": content, "b/val.jsonl": content[:-1]})
    with pytest.raises(DataError, match="two versions of one file"):
        from_mirror("record", tmp_path)


def test_editions_and_their_order(tmp_path, monkeypatch):
    files = starter_files("record")
    archive = archived("r.zip", files)
    write_files(tmp_path / "record", {"r.zip": archive})
    tests = [item for item in read_mirror("record", tmp_path) if item.split == "test"]

    def edition(subset, archive_sha256="0"):
        authors = (AuthorsFile("", archive_sha256),)
        known = replace(DATASETS["record"], subsets={"": subset}, authors=authors)
        monkeypatch.setitem(DATASETS, "record", known)
        return from_mirror("record", tmp_path).editions[""]

    checksum = hashlib.sha256(files["val.jsonl"]).hexdigest()
    assert edition(Subset(25, file_checksums=(checksum,))) == "partial"
    assert edition(Subset(23)) == "custom"
    assert edition(Subset(24, content_hash(tests))) == "official"
    assert edition(Subset(24, file_checksums=(checksum,))) == "official"
    assert edition(Subset(24), hashlib.sha256(archive).hexdigest()) == "official"
    assert edition(Subset(24, content_hash(tests[1:]))) == "unverified"

    unverified = from_mirror("record", tmp_path)
    ladder = [
        starter("record"),
        replace(unverified, items=tests[:2], editions={"": "partial"}),
        replace(unverified, items=tests),
        unverified,
        replace(unverified, editions={"": "official"}),
    ]
    assert all(fullness(lower) < fullness(higher) for lower, higher in pairwise(ladder))
