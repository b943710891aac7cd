"""Whose work goes first. Temporal gives out lower keys first, and shares each key fairly among tenants.

A run's activities and sub-agents inherit both.
"""

from temporalio.common import Priority

from toolbridge.records.runs import Start
from toolbridge.records.tenants import tenant_of

# A busy queue gives out work that is under way before the first turns of new runs.
CALL_PRIORITY = Priority(priority_key=1)
LATER_TURN_PRIORITY = Priority(priority_key=2)
FIRST_TURN_PRIORITY = Priority(priority_key=3)  # Temporal's default, so a host's activities wait no longer
BATCH_UNDER_WAY, BATCH = 4, 5


def priority_of(workflow_id: str, given: Start) -> Priority:
    return Priority(BATCH if given.priority == "batch" else None, fairness_key=tenant_of(workflow_id))
