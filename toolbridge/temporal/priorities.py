"""Whose work goes first. Temporal gives out lower keys first, and shares each key fairly among tenants.

A run's activities and sub-agents inherit both. Live work has the keys 1 to 3.
"""

from temporalio.common import Priority

from toolbridge.records.runs import Start
from toolbridge.records.tenants import tenant_of

BATCH_UNDER_WAY, BATCH = 4, 5


def priority_of(workflow_id: str, given: Start) -> Priority:
    return Priority(BATCH if given.priority == "batch" else None, fairness_key=tenant_of(workflow_id))
