"""The call machine of formats 1 and 2, frozen. It only ever replays history, and decides nothing new.

A replay must give the commands and events that the release gave, faults included, so nothing here is mended
or reused. At a run's first new workflow task, `conversion.py` hands its calls to today's machine.
"""
