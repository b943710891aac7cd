"""Deterministic code. It imports only records and temporalio, and runs no user code.

Histories of released runs replay against this code, so a change to what it schedules, or when, goes
behind `workflow.patched`.
"""
