# Needs only Python 3.11+ and make. Each target makes the venv that it uses.
PYTHON ?= python3
NEWER_PYTHON ?= python3.13
UV := .venvs/uv/bin/uv
# The tests start many processes, and each would compile the vendors' SDKs again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test test-all test-lowest test-newer lint simulate chaos bench histories constraints

demo: .venvs/demo/installed
	.venvs/demo/bin/toolbridge demo $(ARGS)

# One released commit for each stored format.
RELEASES := .venvs/release-7eabd34/installed .venvs/release-f84670f/installed

# More processes than cores, since the fault tests mostly wait for Temporal's timeouts.
PYTEST := .venv/bin/pytest -n 4 --dist worksteal

# The tests that use no Temporal server, nor a history or a stand-in of one. tests/conftest.py finds the first.
quick: .venv/installed
	.venv/bin/pytest -n 2 --dist worksteal -m "not slow and not server" \
		--ignore tests/simulation --ignore tests/test_replay.py $(ARGS)

test: .venv/installed
	$(PYTEST) -m "not slow" $(ARGS)

test-all: .venv/installed $(RELEASES) tests/agui/node_modules
	$(PYTEST) $(ARGS)

# What the versions of Python and of the dependencies bear on most. About two minutes.
CORE_TESTS := tests/test_replay.py tests/pricing tests/tools tests/console/test_api.py tests/cli/test_decisions.py \
	tests/agents/test_loop.py tests/approvals/test_approvals.py tests/effects/test_effects.py \
	tests/faults/test_overtaken_tasks.py tests/plugin tests/telemetry/test_traces.py \
	$(patsubst %,tests/providers/test_%.py,access clouds compatible recordings servers turns)

test-lowest: .venvs/lowest/installed
	.venvs/lowest/bin/pytest -n 3 --dist worksteal $(CORE_TESTS) $(ARGS)

test-newer: .venvs/newer/installed
	.venvs/newer/bin/pytest -n 3 --dist worksteal $(CORE_TESTS) $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict
	.venv/bin/lint-imports

simulate: .venv/installed
	.venv/bin/python -m tests.simulation $(ARGS)

chaos: .venv/installed
	.venv/bin/python -m tests.chaos $(ARGS)

bench: .venvs/bench/installed .venvs/agentdojo/installed .venvs/pydantic_ai/installed .venvs/openai_agents/installed
	.venvs/bench/bin/python -m bench $(ARGS)

# Saves the runs of tests marked `history` that have none saved yet.
histories: .venv/installed $(RELEASES)
	SAVE_HISTORIES=1 .venv/bin/pytest -n 4 -m history
	SAVE_HISTORIES=1 .venv/bin/pytest tests/upgrade -k format_2

# After a change to pyproject.toml. ARGS=--upgrade moves constraints.txt to the latest versions.
COMPILE := $(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
constraints: | $(UV)
	$(COMPILE) --all-extras --output-file constraints.txt $(ARGS)
	$(COMPILE) --extra agui --extra mcp --extra slack --extra telemetry --extra testing \
		--resolution lowest-direct --upgrade --output-file constraints-lowest.txt

$(UV):
	$(PYTHON) -m venv .venvs/uv
	.venvs/uv/bin/pip install --quiet --disable-pip-version-check uv==0.13.15

define install
$(UV) venv --quiet --allow-existing --python $(or $(2),.venvs/uv/bin/python) $(@D)
$(UV) pip install --quiet --python $(@D)/bin/python $(1)
touch $@
endef

.venv/installed: pyproject.toml constraints.txt | $(UV)
	$(call install,--editable '.[dev]' --constraints constraints.txt)

.venvs/lowest/installed: pyproject.toml constraints-lowest.txt | $(UV)
	$(call install,--editable '.[dev]' --constraints constraints-lowest.txt)

.venvs/newer/installed: pyproject.toml constraints.txt | $(UV)
	$(call install,--editable '.[dev]' --constraints constraints.txt,$(NEWER_PYTHON))

.venvs/demo/installed: pyproject.toml constraints.txt | $(UV)
	$(call install,--editable . --constraints constraints.txt)

# A variable, since a bare comma would split the arguments of `call`.
BENCH_EXTRAS := agui,slack
.venvs/bench/installed: pyproject.toml constraints.txt bench/requirements/bench.txt | $(UV)
	$(call install,--editable '.[$(BENCH_EXTRAS)]' --constraints constraints.txt --requirements bench/requirements/bench.txt)

.venvs/agentdojo/installed: pyproject.toml constraints.txt bench/requirements/agentdojo.txt | $(UV)
	$(call install,--editable . --constraints constraints.txt --requirements bench/requirements/agentdojo.txt)

tests/agui/node_modules: tests/agui/package.json
	cd tests/agui && npm install --silent --no-package-lock --ignore-scripts
	touch $@

# For the tests that upgrade from a release, with the versions that it was released with.
.venvs/release-%/installed: | $(UV)
	mkdir -p $(@D)/source
	git archive $* | tar -x -C $(@D)/source
	touch $(@D)/source/constraints.txt
	$(call install,$(@D)/source --constraints $(@D)/source/constraints.txt)

.venvs/%/installed: bench/requirements/%.txt | $(UV)
	$(call install,--requirements $<)
