"""The words for requests, events and endings, shared by every place that shows them.

The command line, the console, Slack and the Temporal UI each lay these words out and escape them in their own
way. The workflow imports this package, so it imports only `records`.
"""
