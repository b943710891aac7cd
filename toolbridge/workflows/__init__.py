"""Deterministic code. It imports only records and temporalio, and runs no user code.

Stored histories replay against this code. `compat.py` says how to change what it schedules.
"""
