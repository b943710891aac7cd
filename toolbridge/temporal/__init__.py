"""What toolbridge needs of Temporal itself: payloads, search attributes, labels and a dev server."""
