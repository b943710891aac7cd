"""The archive of calls, in the store. docs/audit.md is the manual."""
