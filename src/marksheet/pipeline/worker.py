"""Makes the results that one model lacks. Each goes to the archive as soon as it is whole."""

import logging
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from marksheet.backends.devices import choose_device
from marksheet.backends.spec import ModelSpec, Scorer
from marksheet.datasets import Item
from marksheet.errors import DataError, MarksheetError
from marksheet.pipeline.answering import (
    Reply,
    answer,
    characters_to_read,
    chunk_characters,
)
from marksheet.pipeline.evaluate import account_so_far
from marksheet.pipeline.events import quiet_libraries
from marksheet.pipeline.handoffs import Handoffs, Job, Plan
from marksheet.pipeline.papers import Paper, Papers
from marksheet.pipeline.pins import Located, check_unchanged, pinned_files
from marksheet.pipeline.plan import find_job
from marksheet.pipeline.request import Request
from marksheet.progress import Progress
from marksheet.store.results import Answer, Environment, Question, ResultInfo, fingerprint
from marksheet.store.runs import Failure
from marksheet.store.store import Store
from marksheet.tasks.metrics import chance, grade
from marksheet.tasks.prompts import Prompt
from marksheet.workspace import Workspace

_LIBRARIES = ("marksheet", "torch", "transformers", "tokenizers", "lm_eval")
_log = logging.getLogger(__name__)


def work(workspace: Workspace, key: str, progress: Progress) -> None:
    with ExitStack() as resources:
        _Worker(workspace, key, progress, resources).run()


class _Worker:
    def __init__(
        self, workspace: Workspace, key: str, progress: Progress, resources: ExitStack
    ) -> None:
        self.workspace, self.key, self.progress, self.resources = (
            workspace,
            key,
            progress,
            resources,
        )
        self.handoffs, self.archive = Handoffs(workspace), Store(workspace.store).archive
        self.plan = Plan.load(self.handoffs.plan)
        self.request = Request.of(self.plan.run.params, self.plan.run.flags)
        self.pin, self.model = self.plan.models[key].pin, self.request.models[key]
        self.account = account_so_far(workspace, self.plan, key)
        self.read = self.to_read = 0

    def run(self) -> None:
        jobs = [
            j
            for j in self.plan.models[self.key].open_jobs
            if j.benchmark not in self.account.results
        ]
        source = Papers(self.workspace, self.plan.datasets, self.request.limit)
        papers = [source.of(self.request.benchmarks[job.benchmark]) for job in jobs]
        unanswered = []
        for planned, paper in zip(jobs, papers, strict=True):
            # Looked up again: another key may have scored the same weights since the plan.
            job = find_job(self.archive, self.pin, paper, rescore=self.plan.run.flags.rescore)
            if job.questions != planned.questions:
                raise DataError(f"The data of {job.benchmark} changed after the run was planned.")
            if job.reuse or job.source:
                self._finished(job, job.reuse or self._derive(job, paper), scored=False)
            else:
                unanswered.append((job, paper))
        self._score_all(unanswered)

    def _score_all(self, jobs: Sequence[tuple[Job, Paper]]) -> None:
        started, self.to_read = time.monotonic(), sum(characters_to_read(p.sample) for _, p in jobs)
        for place, (job, paper) in enumerate(jobs):
            try:
                self._finished(job, self._score(job, paper), scored=True)
            except Exception as error:
                _log.exception("%s failed on %s", self.key, job.benchmark)
                # A model that did not load will not load for the next benchmark either.
                if "scorer" not in vars(self):
                    self._failed([later for later, _ in jobs[place:]], error)
                    break
                self._failed([job], error)
        self.progress.advance(self.key, self.to_read, self.to_read)
        if items := sum(job.n for job, _ in jobs if job.benchmark in self.account.results):
            seconds = time.monotonic() - started
            self.progress.say(f"{self.key}: scored {items:,} items in {seconds:.0f} s.")

    @cached_property
    def files(self) -> Located:
        return pinned_files(self.workspace, self.pin, self.model, self.progress)

    @cached_property
    def device(self) -> str:
        return choose_device(self.pin.device)

    @cached_property
    def scorer(self) -> Scorer:
        from marksheet.backends.scorer import open_scorer

        spec = ModelSpec(
            path=str(self.files.folder),
            backend=self.model.backend,
            device=self.device,
            dtype=self.pin.subject.dtype,
            gpus=self.model.gpus,
            max_length=self.model.max_length,
            trust_remote_code=self.model.trust_remote_code,
            args=self.model.args,
        )
        self.progress.say(f"{self.key}: loading {self.pin.id} ({spec.dtype} on {spec.device}).")
        scorer = self.resources.enter_context(open_scorer(spec))
        check_unchanged(self.pin, self.files)
        self.progress.advance(self.key, 0, self.to_read)
        return scorer

    def _score(self, job: Job, paper: Paper) -> str:
        from marksheet.tasks.lm_eval_task import build_prompts

        scorer, started, kind = self.scorer, time.monotonic(), self.device.partition(":")[0]
        environment = Environment(device=kind, libraries={n: version(n) for n in _LIBRARIES})
        nonce = self.plan.run.run_id if self.plan.run.flags.rescore else ""
        result_id = fingerprint(job.family, job.questions, environment, nonce)
        template = scorer.apply_chat_template if self.model.chat_template else None
        prompts = build_prompts(paper.benchmark, paper.sample, paper.material.items, template)
        size = sum(self.files.obtain(name).stat().st_size for name in self.files.files.weights)
        saved = self.handoffs.partial_answers(result_id)
        replies = answer(
            scorer, paper.sample, prompts, saved, chunk_characters(kind, size), self._tick
        )
        # Weights are mapped from their file, so one that is overwritten changes the model in use.
        try:
            check_unchanged(self.pin, self.files)
        except (MarksheetError, OSError):
            saved.unlink(missing_ok=True)
            raise
        questions, answers = _graded(paper, prompts, replies)
        info = ResultInfo(
            result_id=result_id,
            origin=result_id,
            created_at=datetime.now(UTC),
            subject=self.pin.subject,
            environment=environment,
            protocol=paper.benchmark.protocol,
            metrics=list(paper.benchmark.form.metrics),
            questions=job.questions,
            sheet=self.archive.add_sheet(questions),
            n=len(questions),
            scoring_path=scorer.path.name,
            scoring_path_reason=scorer.path.reason,
            seconds=time.monotonic() - started,
        )
        self.archive.add_result(info, questions, answers)
        saved.unlink(missing_ok=True)
        return result_id

    def _derive(self, job: Job, paper: Paper) -> str:
        """A smaller sample, or corrected labels, from answers that are stored."""
        assert job.source is not None
        source = self.archive.result(job.source)
        pairs = zip(
            self.archive.questions(source.sheet), self.archive.answers(job.source), strict=True
        )
        stored = {question.prompt_hash: (question, given) for question, given in pairs}
        found = [stored[prompt_hash] for prompt_hash in paper.prompt_hashes]
        replies = [Reply(given.loglikelihoods, given.truncated_tokens) for _, given in found]
        questions, answers = _graded(paper, [question.prompt for question, _ in found], replies)
        info = source.model_copy(
            update={
                "result_id": fingerprint(
                    job.family, job.questions, source.environment, source.origin
                ),
                "created_at": datetime.now(UTC),
                "questions": job.questions,
                "sheet": self.archive.add_sheet(questions),
                "n": len(questions),
            }
        )
        self.archive.add_result(info, questions, answers)
        self.progress.say(f"{self.key}: graded {job.benchmark} from stored answers.")
        return info.result_id

    def _tick(self, chunk: Sequence[Item]) -> None:
        self.read += characters_to_read(chunk)
        self.progress.advance(self.key, min(self.read, self.to_read - 1), self.to_read)

    def _finished(self, job: Job, result_id: str, *, scored: bool) -> None:
        self._record(
            results=self.account.results | {job.benchmark: result_id},
            scored=self.account.scored + [job.benchmark] * scored,
        )

    def _failed(self, jobs: Sequence[Job], error: Exception) -> None:
        from marksheet.pipeline.hub import HubUnreachableError

        explained = isinstance(error, MarksheetError)
        log = self.workspace.log.relative_to(self.workspace.root)
        failure = Failure(
            stage="evaluate",
            model=self.key,
            benchmarks=[job.benchmark for job in jobs],
            reason=str(error) if explained else f"{type(error).__name__}: {error}. See {log}.",
        )
        passing = isinstance(error, HubUnreachableError) or not explained
        self._record(
            failures=[*self.account.failures, failure],
            worth_retrying=self.account.worth_retrying or passing,
        )

    def _record(self, **changes: object) -> None:
        self.account = self.account.model_copy(update=changes)
        self.account.save(self.handoffs.evaluating(self.key))


def _graded(
    paper: Paper, prompts: Sequence[Prompt], replies: Sequence[Reply]
) -> tuple[list[Question], list[Answer]]:
    form = paper.benchmark.form
    questions = [
        Question(item, tuple(form.choices(item)), prompt, name, chance(item, form.metrics[0]))
        for item, prompt, name in zip(paper.sample, prompts, paper.prompt_hashes, strict=True)
    ]
    answers = [
        Answer(
            reply.loglikelihoods,
            reply.truncated_tokens,
            grade(question.item, question.choices, reply.loglikelihoods, form.metrics),
        )
        for question, reply in zip(questions, replies, strict=True)
    ]
    return questions, answers


if __name__ == "__main__":
    here = Workspace(Path.cwd())
    with quiet_libraries(here.log) as told:
        try:
            work(here, sys.argv[1], told)
        except Exception:
            _log.exception("The worker crashed")
            sys.exit(3)
