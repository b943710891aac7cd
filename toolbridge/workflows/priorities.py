"""The order in which a busy queue gives out its tasks: work that is under way goes before new runs."""

from temporalio.common import Priority

CALL = Priority(priority_key=1)
LATER_TURN = Priority(priority_key=2)
FIRST_TURN = Priority(priority_key=3)  # Temporal's default, so a host's own activities wait no longer
