"""What is held across runs: keys, limits and budgets, and pauses. `lock.py` is what the first three share."""
