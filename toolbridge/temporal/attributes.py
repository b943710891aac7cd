"""Registering the search attributes. A run that wrote an unregistered one would be stuck."""

import asyncio

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.errors import ToolbridgeError
from toolbridge.records.names import ATTRIBUTES


async def ensure_attributes(temporal: Client) -> None:
    missing = await _missing(temporal)
    if not missing:
        return
    kinds = {
        name: IndexedValueType.Value(f"INDEXED_VALUE_TYPE_{ATTRIBUTES[name].upper()}") for name in missing
    }
    refusal = "they did not appear"
    try:
        await temporal.operator_service.add_search_attributes(
            AddSearchAttributesRequest(namespace=temporal.namespace, search_attributes=kinds)
        )
    except RPCError as error:
        refusal = error.message
        if error.status not in (RPCStatusCode.ALREADY_EXISTS, RPCStatusCode.UNAVAILABLE):  # lost a race
            raise ToolbridgeError(_instructions(temporal.namespace, missing, refusal)) from None
    for _ in range(150):  # the server caches its list of attributes
        if not (missing := await _missing(temporal)):
            return
        await asyncio.sleep(0.5)
    raise ToolbridgeError(_instructions(temporal.namespace, missing, refusal))


def is_unregistered(error: RPCError) -> bool:
    return error.status is RPCStatusCode.INVALID_ARGUMENT and any(
        name in error.message for name in ATTRIBUTES
    )


async def _missing(temporal: Client) -> list[str]:
    """Asked by query, which needs no operator's rights."""
    missing = []
    for name in ATTRIBUTES:
        try:
            await temporal.count_workflows(f"WorkflowId = 'none' AND {name} IS NOT NULL")
        except RPCError as error:
            if not is_unregistered(error):
                raise
            missing.append(name)
    return missing


def _instructions(namespace: str, missing: list[str], refusal: str) -> str:
    own = " ".join(f"--name {name} --type {ATTRIBUTES[name]}" for name in missing)
    cloud = " ".join(f"--search-attribute {name}={ATTRIBUTES[name]}" for name in missing)
    return (
        f"Search attributes are missing and could not be added ({refusal}). Have an operator run\n"
        f"  temporal operator search-attribute create --namespace {namespace} {own}\n"
        "or, on Temporal Cloud,\n"
        f"  tcld namespace search-attributes add --namespace {namespace} {cloud}"
    )
