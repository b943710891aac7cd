"""Registering the search attributes. A run that wrote an unregistered one would be stuck."""

import asyncio
import logging
from collections.abc import Sequence

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from toolbridge.errors import ToolbridgeError
from toolbridge.records.names import ATTRIBUTES, INDEX_ATTRIBUTE

logger = logging.getLogger("toolbridge")

_TYPES = {
    "Keyword": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD,
    "KeywordList": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD_LIST,
    "Datetime": IndexedValueType.INDEXED_VALUE_TYPE_DATETIME,
}


async def ensure_attributes(temporal: Client) -> bool:
    """Raises if one that runs need cannot be added. False if only the one for search cannot."""
    if await _are_registered(temporal, list(ATTRIBUTES)):
        return True
    missing = [name for name in ATTRIBUTES if not await _are_registered(temporal, [name])]
    needed = [name for name in missing if name != INDEX_ATTRIBUTE]
    if needed and (refusal := await _register(temporal, needed)):
        raise ToolbridgeError(
            f"Search attributes are missing and could not be added ({refusal}). "
            f"{_instructions(temporal.namespace, missing)}"
        )
    if INDEX_ATTRIBUTE in missing and await _register(temporal, [INDEX_ATTRIBUTE]):
        logger.warning("%s", what_search_needs(temporal.namespace))
        return False
    return True


async def is_searchable(temporal: Client) -> bool:
    return await _are_registered(temporal, [INDEX_ATTRIBUTE])


def what_search_needs(namespace: str) -> str:
    return (
        f"Finding runs by context or tool needs the search attribute {INDEX_ATTRIBUTE}, and covers the runs "
        f"that start once it is there. {_instructions(namespace, [INDEX_ATTRIBUTE])}"
    )


def is_unregistered(error: RPCError) -> bool:
    return error.status is RPCStatusCode.INVALID_ARGUMENT and any(
        name in error.message for name in ATTRIBUTES
    )


async def _register(temporal: Client, missing: Sequence[str]) -> str | None:
    """Returns why it failed."""
    kinds = {name: _TYPES[ATTRIBUTES[name]] for name in missing}
    refusal = "they did not appear"
    try:
        await temporal.operator_service.add_search_attributes(
            AddSearchAttributesRequest(namespace=temporal.namespace, search_attributes=kinds)
        )
    except RPCError as error:
        refusal = error.message
        if error.status not in (RPCStatusCode.ALREADY_EXISTS, RPCStatusCode.UNAVAILABLE):  # lost a race
            return refusal
    for _ in range(150):  # the server caches its list of attributes
        if await _are_registered(temporal, missing):
            return None
        await asyncio.sleep(0.5)
    return refusal


async def _are_registered(temporal: Client, names: Sequence[str]) -> bool:
    """Asked by query, which needs no operator's rights."""
    try:
        await temporal.count_workflows(
            " AND ".join(["WorkflowId = 'none'", *(f"{name} IS NOT NULL" for name in names)])
        )
    except RPCError as error:
        if not is_unregistered(error):
            raise
        return False
    return True


def _instructions(namespace: str, missing: list[str]) -> str:
    own = " ".join(f"--name {name} --type {ATTRIBUTES[name]}" for name in missing)
    cloud = " ".join(f"--search-attribute {name}={ATTRIBUTES[name]}" for name in missing)
    return (
        "Have an operator run\n"
        f"  temporal operator search-attribute create --namespace {namespace} {own}\n"
        "or, on Temporal Cloud,\n"
        f"  tcld namespace search-attributes add --namespace {namespace} {cloud}"
    )
