"""Finding the agents that a module or file defines."""

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from toolbridge.agent import Agent, require_handoff_targets, served_with
from toolbridge.errors import ToolbridgeError
from toolbridge.settings import environment, load_settings

_WHAT_APP_IS = "APP is a .py file or a module's name."


def load_env() -> None:
    """Put `.env` into the environment, where vendors' keys and an app's own settings are read."""
    load_settings()  # names the fault, if the file has one
    os.environ.update(environment())


def load_agents(app: str) -> list[Agent]:
    """`app` is a module's name or a `.py` file. Agents stand at its top level, alone or in a list."""
    try:
        module = _import(app)
    except ToolbridgeError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{app}.".startswith(f"{error.name}."):
            raise ToolbridgeError(f"There is no module {app}. {_WHAT_APP_IS}") from None
        raise ToolbridgeError(
            f"{app} could not be loaded{_place(error)}: {type(error).__name__}: {error}"
        ) from None
    values = [
        v for value in vars(module).values() for v in (value if isinstance(value, list | tuple) else [value])
    ]
    agents = served_with(value for value in values if isinstance(value, Agent))
    if not agents:
        raise ToolbridgeError(f"{app} defines no Agent. Assign one at its top level: support = Agent(...).")
    require_handoff_targets(agents)
    return agents


def _import(app: str) -> ModuleType:
    if not app.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(app)
    path = Path(app).resolve()
    if not path.is_file():
        raise ToolbridgeError(f"There is no file {app}. {_WHAT_APP_IS}")
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"toolbridge_app_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _place(error: Exception) -> str:
    """The innermost line that is the user's own."""
    libraries = (str(Path(__file__).parent), sys.prefix, sys.base_prefix, "<")
    own = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(libraries)]
    return f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
