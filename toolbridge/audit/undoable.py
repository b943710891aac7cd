"""What the store keeps so that a call can be undone after its run has left Temporal.

It holds results as no guard has seen them, so it lies apart from the records that people read.
"""

from toolbridge.records.base import digest
from toolbridge.records.text import public
from toolbridge.records.undo import UndoTarget
from toolbridge.store.objects import Store


def folder_of(workflow_id: str) -> str:
    return f"undo/{digest(workflow_id)[:32]}"


async def keep(store: Store, target: UndoTarget) -> None:
    """A saga's steps arrive one at a time. As in any record, the context's private names are left out."""
    target = target.model_copy(deep=True)
    target.context = public(target.context)
    for effect in target.effects:
        effect.intent.context = target.context
        name = f"{folder_of(target.workflow_id)}/{digest(target.call_id)[:16]}/{effect.owner.id}.json"
        await store.put(name, target.model_copy(update={"effects": [effect]}).to_json())


async def find(store: Store, workflow_id: str, call_id: str) -> UndoTarget | None:
    names = await store.names(f"{folder_of(workflow_id)}/{digest(call_id)[:16]}")
    parts = [UndoTarget.model_validate_json(data) for name in names if (data := await store.get(name))]
    if not parts:
        return None
    # An ID can be used again once Temporal has forgotten its run. The latest run is meant.
    latest = max(
        parts, key=lambda part: part.effects[0].made_at.timestamp() if part.effects[0].made_at else 0
    )
    parts = [part for part in parts if part.effects[0].owner.shares_run_with(latest.effects[0].owner)]
    terms = max((part.terms for part in parts), key=lambda terms: bool(terms.deciders.groups))
    effects = sorted((part.effects[0] for part in parts), key=lambda effect: effect.owner.call_id)
    return latest.model_copy(update={"effects": effects, "terms": terms, "is_open": False})
