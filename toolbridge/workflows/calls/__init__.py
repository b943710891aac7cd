"""The calls of a turn, from their plans to their results. docs/architecture.md says how the parts fit."""
