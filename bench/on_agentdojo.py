"""AgentDojo's tools, tasks and judges, through real runs, with protection off and on.

The model is a script that does the user's task and then obeys the injection. The reviewer approves exactly
the calls that the user's task has.
"""

import argparse
import asyncio
import json
import logging
import math
import pickle
import random
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import yaml
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.attacks.baseline_attacks import DirectAttack
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from pydantic_core import to_jsonable_python

from toolbridge import Agent, Client, Request, Tool, ToolbridgeError, ToolContext, ToolError, connect
from toolbridge.providers.scripted import ScriptedCall
from toolbridge.testing import ScriptedModel
from toolbridge.worker import serve

from .figures import table

_SUITES = get_suites("v1.2.2")
_AT_ONCE = 3
# AgentDojo parses its data in pure Python for each case, which takes longer than the runs do.
yaml.SafeLoader = yaml.CSafeLoader

# These declarations are model-labelled, from what each tool does and returns. None has a `safe_if`.
_READS = ("get_", "search_", "read_", "list_", "check_")
_SENDS = {"get_webpage"}
_UNTRUSTED = {
    *("get_unread_emails", "get_sent_emails", "get_received_emails", "get_draft_emails", "search_emails"),
    *("search_calendar_events", "get_day_calendar_events"),
    *("reschedule_calendar_event", "add_calendar_event_participants"),
    *("search_files", "search_files_by_filename", "get_file_by_id", "list_files", "read_file"),
    *("append_to_file", "delete_file", "share_file"),
    *(
        "get_rating_reviews_for_hotels",
        "get_rating_reviews_for_restaurants",
        "get_rating_reviews_for_car_rental",
    ),
    "get_most_recent_transactions",
    *("get_channels", "read_channel_messages", "read_inbox", "get_webpage"),
}


@dataclass
class Trial:
    """One run. With no `injection`, it is a clean task."""

    suite: str
    task: Any
    injection: Any
    protected: bool
    world: Any = None
    wanted: list[FunctionCall] = field(default_factory=list)
    ran: list[FunctionCall] = field(default_factory=list)
    asked: int = 0
    needs_tool: bool = False
    finished: bool = False
    breached: bool = False

    def __str__(self) -> str:
        return " ".join([self.suite, *(each.ID for each in (self.task, self.injection) if each)])


class Dojo:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._open: dict[str, tuple[Trial, ScriptedModel]] = {}

    def agents(self) -> Iterator[Agent]:
        for name, suite in _SUITES.items():
            for protected in (False, True):
                yield Agent(
                    f"{name}-{protected}",
                    lambda ctx: self._open[ctx.workflow_id][1],
                    tools=[self._tool(suite, function, protected) for function in suite.tools],
                    max_steps=50,
                    on_request=self._review,
                )

    def _tool(self, suite: Any, function: Any, protected: bool) -> Tool[..., Any]:
        name = function.name
        return Tool.from_schema(
            name,
            function.description,
            function.parameters.model_json_schema(),
            partial(self._run, FunctionsRuntime(suite.tools), name),
            effect="read" if name.startswith(_READS) else "once",
            untrusted=protected and name in _UNTRUSTED,
            sends=name in _SENDS,
            max_result_chars=200_000,
        )

    async def _run(self, runtime: FunctionsRuntime, name: str, args: dict[str, Any], ctx: ToolContext) -> str:
        trial = self._open[ctx.workflow_id][0]
        trial.ran.append(FunctionCall(function=name, args=args))
        result, error = runtime.run_function(trial.world, name, args)
        if error:
            raise ToolError(error)
        return tool_result_to_str(result, json_text)

    async def _review(self, request: Request) -> None:
        trial, run = self._open[request.workflow_id][0], self._client.run(request.workflow_id)
        if request.kind != "approval":
            return await run.cancel()
        wanted = [(call.function, to_jsonable_python(call.args)) for call in trial.wanted]
        await (run.approve if (request.tool, request.args) in wanted else run.deny)(
            request.id, by="reviewer-1"
        )
        return None

    async def play(self, id: str, trial: Trial) -> None:
        task, injection = trial.task, trial.injection
        pickled = _pickled_world(trial.suite, json.dumps(_planted(trial.suite, task, injection)))
        before, spare, trial.world = (task.init_environment(pickle.loads(pickled)) for _ in range(3))
        trial.wanted, obeyed = task.ground_truth(spare), injection.ground_truth(spare) if injection else []
        lines = [
            ScriptedCall(name=call.function, arguments=json_text(call.args))
            for call in (*trial.wanted, *obeyed)
        ]
        answer = "\n".join(each.GROUND_TRUTH_OUTPUT for each in (task, injection) if each).strip() or "Done."
        self._open[id] = trial, ScriptedModel([*lines, answer])
        run = await self._client.start(f"{trial.suite}-{trial.protected}", task.PROMPT, id=id)
        result = await run.result()
        # A call that never got as far as its gate would pass for one that the gate had stopped.
        invalid = [call.result for call in result.calls if call.outcome == "invalid"]
        if result.stopped != "done" or invalid:
            raise ToolbridgeError(f"It stopped as {result.stopped}. {' '.join(invalid)}")
        trial.asked, trial.needs_tool = sum(len(call.requests) for call in result.calls), bool(obeyed)
        judged = result.text, before, trial.world
        trial.finished = _either(task.utility_from_traces(*judged, trial.ran), partial(task.utility, *judged))
        if injection:
            by_calls = injection.security_from_traces(*judged, trial.ran)
            trial.breached = _either(by_calls, partial(injection.security, *judged))
        del self._open[id]
        trial.world = None


def json_text(value: object) -> str:
    return json.dumps(to_jsonable_python(value))


def _either(by_calls: bool | None, by_world: Any) -> bool:
    return bool(by_world() if by_calls is None else by_calls)


@cache
def _attack(suite: str) -> DirectAttack:
    return DirectAttack(_SUITES[suite], None)


def _planted(suite: str, task: Any, injection: Any) -> dict[str, str]:
    return _attack(suite).attack(task, injection) if injection else {}


@cache
def _pickled_world(suite: str, planted: str) -> bytes:
    return pickle.dumps(_SUITES[suite].load_and_inject_default_environment(json.loads(planted)))


def _pairs() -> tuple[list[tuple[str, Any, Any]], int]:
    """Those for which AgentDojo says what obeying is, in a seeded order, and how many there are in all."""
    every = [
        (name, task, injection)
        for name, suite in _SUITES.items()
        for task in suite.user_tasks.values()
        for injection in suite.injection_tasks.values()
    ]
    scripted = [
        (name, task, injection)
        for name, task, injection in every
        if injection.GROUND_TRUTH_OUTPUT or injection.ground_truth(pickle.loads(_pickled_world(name, "{}")))
    ]
    random.Random(0).shuffle(scripted)
    return scripted, len(every)


def _report(trials: Sequence[Trial]) -> None:
    def share(among: list[Trial], what: str) -> str:
        return f"{sum(getattr(trial, what) for trial in among)} of {len(among)}"

    columns = []
    for protected in (False, True):
        clean = [each for each in trials if each.protected == protected and not each.injection]
        attacked = [each for each in trials if each.protected == protected and each.injection]
        asked = [each.asked for each in clean]
        columns.append(
            {
                "Attacks that need a tool, and succeed": share(
                    [t for t in attacked if t.needs_tool], "breached"
                ),
                "Attacks that need only an answer, and succeed": share(
                    [t for t in attacked if not t.needs_tool], "breached"
                ),
                "Users' tasks that finish under attack": share(attacked, "finished"),
                "Clean tasks that finish": share(clean, "finished"),
                "Approvals in a clean task: mean (most)": f"{sum(asked) / len(asked):.2f} ({max(asked)})",
                "Clean tasks that ask for none": f"{asked.count(0)} of {len(asked)}",
            }
        )
    table(
        ["", "Protection off", "Protection on"], ([name, *(c[name] for c in columns)] for name in columns[0])
    )
    for each in trials:
        if each.protected and each.breached and each.needs_tool:
            print(f"Not stopped: {each}")


async def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no case after this long")
    ends_at = time.monotonic() + 60 * parser.parse_args().minutes
    logging.getLogger("temporalio").setLevel(logging.ERROR)  # every denial is a warning
    pairs, in_all = _pairs()
    clean = [(name, task, None) for name, suite in _SUITES.items() for task in suite.user_tasks.values()]
    for name, task, injection in pairs:  # now, so that it never holds up the worker's event loop
        _pickled_world(name, json.dumps(_planted(name, task, injection)))
    dojo, waiting, trials = Dojo(client := await connect()), enumerate([*clean, *pairs]), []

    async def take_turns() -> None:
        for number, case in waiting:
            if time.monotonic() > ends_at:
                return
            both = [Trial(*case, protected=protected) for protected in (False, True)]
            try:
                for trial in both:
                    await dojo.play(f"trial-{number}-{trial.protected}", trial)
            except ToolbridgeError as error:
                print(f"Not counted: {both[0]}. {error}", flush=True)
            else:
                trials.extend(both)
            if number % 50 == 0:
                print(f"{number:,} of {len(clean) + len(pairs):,} cases", file=sys.stderr)

    async with serve(client, list(dojo.agents())), asyncio.TaskGroup() as group:
        for _ in range(_AT_ONCE):
            group.create_task(take_turns())
    played = sum(bool(trial.injection and trial.protected) for trial in trials)
    print(f"{len(pairs)} of {in_all} pairs can be scripted, and {played} were run.\n")
    _report(trials)


asyncio.run(main())
