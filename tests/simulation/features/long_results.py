"""The model reads a statement that is too long to show, and later looks up its last line."""

from typing import ClassVar

from tests.simulation.feature import Feature, check
from tests.simulation.ledger import CARD
from toolbridge import tool
from toolbridge.records.long_texts import text_id
from toolbridge.records.names import READ_TOOL
from toolbridge.testing import call

_STATEMENT = "Nothing happened. " * 50 + f"The last line is for card {CARD}."


@tool(effect="read", max_result_chars=100)
async def statement() -> str:
    """Get the statement."""
    return _STATEMENT


class LongResults(Feature):
    chance = 0.2

    def declare(self, app):
        app.tools.append(lambda refund: statement)

    def _reads(self, message, refund):
        """It tries the ID of the text as it is and as the guard leaves it. Only one can be the run's."""
        texts = (_STATEMENT, _STATEMENT.replace(CARD, "[card]"))
        return [
            [call("statement")],
            [refund],
            [call(READ_TOOL, id=text_id(t), search="last line") for t in texts],
        ]

    scripts: ClassVar = {"reads a statement": _reads}

    @check
    async def a_long_result_is_within_reach(self):
        for shown in (told for told in self.ledger.told if told.tool == "statement" and not told.is_error):
            for told in self.ledger.told:
                asked = (
                    told.message is shown.message and told.tool == READ_TOOL and told.args["id"] in shown.text
                )
                lost = "No text with the id" in told.text or "no tool named" in told.text
                if asked and (lost or not (told.is_error or "The last line" in told.text)):
                    yield f"The model looked for the statement's last line, and read {told.text!r}."
