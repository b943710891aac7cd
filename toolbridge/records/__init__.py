"""Plain data that crosses Temporal. Stored histories hold these, so a field is added, never changed."""
