"""Starting, watching and deciding runs from outside."""
