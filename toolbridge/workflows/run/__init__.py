"""The workflow that runs an agent: its loop, its chat, its state and what it shows of itself."""
