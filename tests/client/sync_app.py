"""A web process that connects and then forks, as under `gunicorn --preload` or Celery."""

import os
import sys
import threading

from toolbridge import File, ToolbridgeError, connect_sync

client = connect_sync(timeout=60)
chat = client.chat("agent")
early = chat.post("Before.", files=[File(b"%PDF-1.7\n%%EOF\n")])
ended = client.start("agent", "Ended.")
ended.result()
threading.Thread(target=chat.result, daemon=True).start()  # in mid-call at the fork, and at the exit

if (child := os.fork()) == 0:
    print(early.result().text, chat.send("After.").text, ended.status().state, sep="\n")
    print(connect_sync().start("agent", "New.").result().text)
    try:
        chat.post("Again.", files=[File(b"%PDF-1.7\n%%EOF\n")])
    except ToolbridgeError as error:
        print(str(error).partition(",")[0])
    sys.exit()
print(os.waitpid(child, 0)[1], chat.send("Parent.").text, sep="\n")
