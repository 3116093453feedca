"""What the tests of importing and exporting ask of a workspace."""

import json


def bring(space, path, key="m", *flags):
    """Imports, and returns the last run."""
    ended = space.cli("import", path, "--as", key, "--json", *flags)
    assert ended.code == 0, ended.err
    return space.store.run(ended.json[-1]["run_id"])


def refused(space, path, *flags):
    """The message of an import that must fail, and leave the store as it was."""
    before = sorted(space.workspace.store.rglob("*"))
    ended = space.cli("import", path, "--as", "m", *flags)
    assert ended.code == 2, ended
    assert sorted(space.workspace.store.rglob("*")) == before
    return ended.err


def scores(entry):
    return {score.metric: score.value for score in entry.scores}


def compared(space, base, candidate):
    ended = space.cli("compare", base, candidate, "--json")
    assert ended.code == 0, ended.err
    return {row["name"]: row for row in ended.json["rows"]}


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def edit_lines(path, change):
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    path.write_text("".join(json.dumps(line) + "\n" for line in change(lines) or lines))
