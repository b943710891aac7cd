"""What is held across runs. `lock.py` is what all such things share, and `key.py` is the lock of a key."""
