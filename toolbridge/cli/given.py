"""What `toolbridge show --step` prints."""

from toolbridge.records.messages import Message, files_of
from toolbridge.records.text import compact_json
from toolbridge.records.turns import Given

from .lines import Line, file_lines, print_line


def print_given(given: Given) -> None:
    if given.tools is None:
        print_line(("", "dim", "The worker that made this step recorded no instructions and no tools."))
    if given.instructions:
        print_line(("system", "bold", given.instructions))
    for tool in given.tools or ():
        print_line(("tool", "cyan", f"{tool.name}: {tool.description}\n{compact_json(tool.parameters)}"))
    for message in given.messages:
        for line in [*_lines(message), *file_lines(files_of(message))]:
            print_line(line)


def _lines(message: Message) -> list[Line]:
    if message.role == "user":
        return [("notice", "yellow", message.text) if message.notice else ("user", "bold", message.text)]
    if message.role == "tool":
        return [("error", "red", message.text) if message.is_error else ("result", "dim", message.text)]
    said = [("agent", "bold green", message.text)] if message.text else []
    return [*said, *(("call", "cyan", f"{call.name} {call.arguments}") for call in message.calls)]
