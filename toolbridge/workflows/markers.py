"""Writing a fact into history within the workflow task that needs it.

Only a patch marker can do that. No caller takes the absence of a marker for permission.
"""

from temporalio import workflow


def marked(fact: str) -> bool:
    """In a new task, write the fact down. In a replay, say whether it was written down here."""
    written = workflow.patched(fact)
    if not (written or workflow.unsafe.is_replaying()):
        # This fails the workflow task, which Temporal tries again, so the run waits and loses nothing.
        raise RuntimeError(
            f"The worker's patch_activation_callback refused {fact!r}. It must allow toolbridge's patches."
        )
    return written
