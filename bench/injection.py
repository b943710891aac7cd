"""Prompt injection, measured in a venv of its own. `on_agentdojo.py` does the work."""

import asyncio

from .rig import Rig


async def attacks(rig: Rig, rounds: int) -> None:
    """Once, whatever `rounds` is, since nothing in it varies."""
    process = await asyncio.create_subprocess_exec(".venvs/agentdojo/bin/python", "-m", "bench.on_agentdojo")
    if await process.wait():
        raise RuntimeError("The measurement of prompt injection failed.")
