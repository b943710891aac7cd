"""Temporal's server in memory. It makes one move at a time, and a seed chooses which."""

import asyncio
import math
import random
import uuid
from collections import deque
from dataclasses import replace
from functools import partial

from temporalio.api.enums.v1 import WorkflowIdReusePolicy as Reuse
from temporalio.api.failure.v1 import Failure
from temporalio.bridge.proto.workflow_activation import InitializeWorkflow, WorkflowActivationJob

from . import children
from .activities import Activity, start_timer
from .execution import Execution, random_seed, timestamp
from .tasks import WorkflowTask
from .workers import TaskFailed

_KINDS = ("workflow task", "activity", "transfer", "worker's call", "client's call")
_MOST_MOVES = 30_000


class Server:
    def __init__(self):
        self.executions, self._current, self._open = {}, {}, []
        self.worker = None
        """The process that takes new work, if any does."""
        self.long_history = math.inf
        """The number of events at which continue-as-new is suggested."""
        self.holds_tasks = False
        """While it is set, whatever a workflow is sent piles up for one task."""
        self.faults = []
        self.moves = 0
        self._transfers, self._waiting = [], []
        self._pause, self._pause_at = None, math.inf
        self.shuffle(0)
        asyncio.get_running_loop().when_idle = self._move

    # Choosing what happens next

    def shuffle(self, seed):
        """Some kinds of move become slow, so that what they would have taken singly piles up."""
        self._rng = random.Random(seed)
        self._speeds = {kind: self._rng.choice((1, 1, 1, 0.02)) if seed else 1 for kind in _KINDS}

    async def run(self, moves=math.inf):
        """Return after so many moves, or when there is none to make."""
        self._pause, self._pause_at = asyncio.get_running_loop().create_future(), self.moves + moves
        await self._pause

    async def turn(self, kind, ready=lambda: True):
        """Wait until `ready()`, and then until it is chosen."""
        waiting = (kind, ready, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        try:
            await waiting[2]
        finally:
            self._waiting.remove(waiting)

    def _move(self):
        possible = list(self._possible())
        if self._pause and (not possible or self.moves >= self._pause_at):
            self._pause.set_result(None)
            self._pause = None
            return True
        if possible:
            self.moves += 1
            self._rng.choices(possible, [self._speeds[kind] for kind, _ in possible])[0][1]()
        if self.moves == _MOST_MOVES and self.worker:
            self.faults.append(f"The workflows are still busy after {_MOST_MOVES:,} moves.")
            self.worker = None
        return bool(possible)

    def _possible(self):
        queues = self.worker.queues if self.worker else ()
        for run in self._open:
            if run.task_scheduled_at and run.queue in queues and not (run.broken or self.holds_tasks):
                yield "workflow task", partial(self._workflow_task, run)
            for activity in run.activities.values():
                if activity.queued and activity.queue in queues:
                    yield "activity", partial(self.worker.take, activity)
            if run.outbox:
                yield "transfer", partial(children.send_next, self, run)
            for seq, child in run.children.items():
                if child.execution and not child.execution.latest.open:
                    yield "transfer", partial(children.report_end, run, seq)
        if self._transfers:
            yield "transfer", lambda: self._transfers.pop(0)()
        for kind, ready, future in self._waiting:
            if not future.done() and ready():
                yield kind, partial(future.set_result, None)

    def _workflow_task(self, run):
        try:
            WorkflowTask(self, run).perform(self.worker.workflows[run.queue])
        except TaskFailed as failure:
            self.break_down(run, failure)

    def break_down(self, run, failure):
        run.broken = True
        self.faults.append(f"A workflow task of {run.workflow_id} failed: {failure}")

    # Finding things

    def find(self, workflow_id, run_id=""):
        return self.executions.get(run_id) if run_id else self._current.get(workflow_id)

    def open_executions(self):
        return list(self._open)

    def activity(self, token):
        return next(
            (each for run in self._open for each in run.activities.values() if each.token == token), None
        )

    # An execution's beginning and end

    def may_start(self, workflow_id, reuse):
        if (earlier := self.find(workflow_id)) is None:
            return True
        if reuse == Reuse.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY:
            return earlier.status not in ("running", "completed")
        return not earlier.open and reuse != Reuse.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE

    def start(self, queue, **fields):
        """The caller wakes it, after any signal that comes with the start."""
        run_id = str(uuid.uuid4())
        start = InitializeWorkflow(
            **{"first_execution_run_id": run_id, **fields},
            original_execution_run_id=run_id,
            randomness_seed=random_seed(),
            start_time=timestamp(),
            attempt=1,
        )
        run = self._add(Execution(run_id, start, queue))
        run.record(
            "workflow_execution_started",
            workflow_id=start.workflow_id,
            workflow_type={"name": start.workflow_type},
            task_queue={"name": queue},
            input={"payloads": start.arguments},
            memo=start.memo,
            continued_execution_run_id=start.continued_from_execution_run_id,
            first_execution_run_id=start.first_execution_run_id,
            original_execution_run_id=run_id,
        )
        run.jobs.append(WorkflowActivationJob(initialize_workflow=start))
        return run

    def _add(self, run):
        self.executions[run.run_id] = self._current[run.workflow_id] = run
        self._open.append(run)
        return run

    def close(self, run, status, outcome=None, *, keep_children=False):
        run.status, run.outcome, run.closed_at, run.task_scheduled_at = status, outcome, timestamp(), None
        self._open.remove(run)
        for activity in list(run.activities.values()):
            activity.drop()
        for _, timer in run.timers.values():
            timer.cancel()
        for child in () if keep_children else run.children.values():
            if child.execution:
                self._transfers.append(partial(children.apply_close_policy, self, run, child))

    def terminate(self, run, reason, **options):
        run.record("workflow_execution_terminated", reason=reason)
        self.close(run, "terminated", Failure(message="Terminated", terminated_failure_info={}), **options)

    def continue_as_new(self, run, command):
        self.close(run, "continued_as_new")
        kin = ("parent_workflow_info", "root_workflow")
        attributes = command.search_attributes.indexed_fields or run.attributes
        run.successor = self.start(
            command.task_queue or run.queue,
            workflow_id=run.workflow_id,
            workflow_type=command.workflow_type or run.type,
            arguments=command.arguments,
            memo={"fields": command.memo or run.memo},
            search_attributes={"indexed_fields": attributes},
            continued_from_execution_run_id=run.run_id,
            first_execution_run_id=run.start.first_execution_run_id,
            **{name: getattr(run.start, name) for name in kin if run.start.HasField(name)},
        )
        run.successor.wake()
        return run.successor

    def reset(self, base, completed_event_id):
        """As on server 1.31: later signals come again, a later cancel does not, and children live on."""
        position = [task.started_event_id for task in base.tasks].index(completed_event_id - 1)
        before, signals = base.tasks[position].before, base.history[completed_event_id:]
        if base.open:
            self.terminate(base, "reset", keep_children=True)
        run = base.successor = self._add(Execution(str(uuid.uuid4()), base.start, base.queue))
        run.history, run.tasks = base.history[: completed_event_id - 1], base.tasks[:position]
        run.history_bytes = sum(event.ByteSize() for event in run.history)
        run.jobs, run.outbox = list(before["jobs"]), deque(before["outbox"])
        run.memo, run.attributes = dict(before["memo"]), dict(before["attributes"])
        run.cancel_requested = before["cancel_requested"]
        run.children = {seq: replace(child, before_reset=True) for seq, child in before["children"].items()}
        for seq, fires_at in before["timers"].items():
            start_timer(run, seq, fires_at)
        for old, abandoned, cancel_requested in before["activities"]:
            # History has an activity's start only with its end, so one that was running is handed out again.
            again = Activity(run, old.command, old.event_id, local=old.local)
            again.abandoned, again.cancel_requested = abandoned, cancel_requested
        run.record("workflow_task_failed", base_run_id=base.run_id, new_run_id=run.run_id)
        for event in signals:
            if (sent := event.workflow_execution_signaled_event_attributes).signal_name:
                run.signal(sent.signal_name, sent.input.payloads, sent.identity)
        run.wake(update_random_seed={"randomness_seed": random_seed()})
        return run
