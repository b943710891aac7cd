# Needs only Python 3.11+ and make. Each target makes the venv that it uses.
PYTHON ?= python3
UV := .venvs/uv/bin/uv
# The tests start many processes, and each would compile the vendors' SDKs again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint chaos bench histories

demo: .venvs/demo/installed
	.venvs/demo/bin/toolbridge demo $(ARGS)

# More processes than cores, since the fault tests mostly wait for Temporal's timeouts.
PYTEST := .venv/bin/pytest -n 4 --dist worksteal

test: .venv/installed
	$(PYTEST) -m "not slow" $(ARGS)

test-all: .venv/installed .venvs/released/installed
	$(PYTEST) $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict
	.venv/bin/lint-imports

chaos: .venv/installed
	.venv/bin/python -m tests.chaos $(ARGS)

bench: .venvs/bench/installed .venvs/pydantic_ai/installed .venvs/openai_agents/installed
	.venvs/bench/bin/python -m bench $(ARGS)

# Saves the runs of tests marked `history` that have none saved yet.
histories: .venv/installed
	SAVE_HISTORIES=1 .venv/bin/pytest -n 4 -m history

$(UV):
	$(PYTHON) -m venv .venvs/uv
	.venvs/uv/bin/pip install --quiet --disable-pip-version-check uv==0.13.15

define install
$(UV) venv --quiet --allow-existing --python .venvs/uv/bin/python $(@D)
$(UV) pip install --quiet --python $(@D)/bin/python $(1)
touch $@
endef

.venv/installed: pyproject.toml | $(UV)
	$(call install,--editable '.[dev]')

.venvs/demo/installed: pyproject.toml | $(UV)
	$(call install,--editable .)

.venvs/bench/installed: pyproject.toml bench/requirements/bench.txt | $(UV)
	$(call install,--editable . --requirements bench/requirements/bench.txt)

# The first release, for the tests that upgrade from it. It pins its own dependencies.
.venvs/released/installed: | $(UV)
	mkdir -p $(@D)/source
	git archive 7eabd34 | tar -x -C $(@D)/source
	$(call install,$(@D)/source)

.venvs/%/installed: bench/requirements/%.txt | $(UV)
	$(call install,--requirements $<)
