"""How a run came about: its models, timings, library versions and datasets."""

from marksheet.report.tables import Table
from marksheet.store.runs import Manifest


def models_table(run: Manifest) -> Table:
    return Table(
        title="Models",
        columns=["Model", "Id", "Revision", "Weights", "Runs as", "Step", "Parameters"],
        rows=[
            [
                pin.key,
                pin.id + (f" with the adapter {pin.adapter}" if pin.adapter else ""),
                (pin.revision or "")[:12],
                pin.subject.weights[:12],
                f"{pin.subject.dtype} on {pin.device}, {pin.subject.backend}"
                + (", chat template" if pin.subject.chat_template else ""),
                "" if pin.step is None else f"{pin.step:,}",
                "" if pin.parameters is None else f"{pin.parameters:,}",
            ]
            for pin in run.models
        ],
        right=range(5, 7),
    )


def timings_table(run: Manifest) -> Table:
    return Table(
        title="Timings",
        columns=["Model", "Benchmark", "Protocol", "Edition", "Scored by", "Items", "Seconds"],
        rows=[
            [
                *(entry.model, entry.benchmark, entry.protocol, entry.edition),
                entry.scoring_path.replace("_", " "),
                f"{entry.sample_size:,} of {entry.available:,}",
                "" if run.imported else "reused" if entry.reused else f"{entry.seconds:,.1f}",
            ]
            for entry in run.entries
        ],
        right=range(5, 7),
    )


def versions_table(run: Manifest) -> Table:
    """A reused result keeps the versions that scored it."""
    scored: dict[tuple[str, str], dict[str, None]] = {}
    for entry in run.entries:
        own = entry.environment
        libraries = ", ".join(f"{name} {version}" for name, version in own.libraries.items())
        scored.setdefault((own.device, libraries), {})[entry.model] = None
    return Table(
        title="Versions",
        columns=["Results of", "Device", "Libraries"],
        rows=[[", ".join(models), *where] for where, models in scored.items()],
        right=range(0),
    )


def datasets_table(run: Manifest) -> Table:
    return Table(
        title="Datasets",
        columns=["Dataset", "Edition", "From", "Files, with DVC's hashes"],
        rows=[
            [
                each.name,
                ", ".join(
                    f"{part}: {kind}" if part else kind for part, kind in each.editions.items()
                ),
                each.origin,
                ", ".join(f"{name} {found}" for name, found in each.files.items()) or "none",
            ]
            for each in run.datasets
        ],
        right=range(0),
        below=[f"The hash of data/ in dvc.lock: {run.data_hash}."] if run.data_hash else [],
    )
