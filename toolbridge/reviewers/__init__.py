"""What the console and the Slack app share: who may decide, and what is read from Temporal for them."""
