"""The `validate` stage. Findings are its output, errors too, so that one failure stays local."""

from marksheet.pipeline.handoffs import Fetched, Handoffs, Validated
from marksheet.pipeline.stages.papers import load_material
from marksheet.progress import Progress
from marksheet.validation.suites import validate as run_suite
from marksheet.workspace import Workspace


def validate(workspace: Workspace, progress: Progress) -> None:
    handoffs = Handoffs(workspace)
    findings = []
    for dataset in Fetched.load(handoffs.fetched).datasets:
        material = load_material(workspace, dataset)
        findings += run_suite(dataset.name, material.items, material.editions, workspace.checks)
    Validated(findings=findings).save(handoffs.validated)
    warnings = sum(finding.severity == "warning" for finding in findings)
    listed = ' `marksheet query "FROM findings"` lists them after the run.' if findings else ""
    progress.say(
        f"Checked the data. Errors: {len(findings) - warnings}, warnings: {warnings}.{listed}"
    )
