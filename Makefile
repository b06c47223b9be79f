PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# As pip does for a wheel. Where Python may not cache bytecode itself, starts take thrice as long.
COMPILE := @$(BIN)/python -m compileall -q libs services schemas
# Every test file that starts a Kubernetes control plane.
CLUSTER_TESTS = tests/integration/cluster $(shell grep -rl --include='test_*.py' \
	--exclude-dir=cluster 'import.*ControlPlane' tests/conformance tests/integration tests/unit)

.PHONY: demo test test-cluster e2e e2e-node e2e-deploy chaos lint infra bench schemas pins

demo: $(READY)
	@$(BIN)/moorage demo

# Three processes keep two cores busy, since integration tests spend much of their time waiting.
test: $(READY)
	$(COMPILE)
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

test-cluster: $(READY)
	$(COMPILE)
	$(BIN)/pytest -n 2 --dist loadfile $(CLUSTER_TESTS) $(ARGS)

e2e: e2e-node e2e-deploy

e2e-node: $(READY)
	$(BIN)/python -m tests.e2e $(ARGS)

e2e-deploy: $(READY)
	$(BIN)/python -m tests.deploy $(ARGS)

chaos: $(READY)
	$(COMPILE)
	$(BIN)/python -m tests.chaos $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

infra: $(READY)
	@$(BIN)/python -m tests.infra

bench: $(READY)
	$(COMPILE)
	$(BIN)/python -m tests.bench $(ARGS)

schemas: $(READY)
	$(BIN)/python -m tests.support.json_schemas

pins: $(READY)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 \
		pyproject.toml -o requirements.txt
	$(BIN)/uv pip compile --quiet --universal --no-header --no-annotate --python-version 3.11 \
		pyproject.toml --group dev -c requirements.txt -o requirements-dev.txt

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	$(COMPILE)
	touch $@
