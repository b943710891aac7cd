"""The console's pages and its JSON API."""
