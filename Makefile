# Every target sets up what it needs in .venv. ARGS goes to the command: make run ARGS="--epochs 1".

PYTHON ?= python3
VENV := .venv
PY := $(VENV)/bin/python
PIP := $(PY) -m pip install --disable-pip-version-check

# PyTorch's extension builder looks for ninja on PATH.
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
export ORT_DISABLE_TELEMETRY := 1

NATIVE := $(shell find csrc test_execution_provider -name '*.cpp' -o -name '*.cc' -o -name '*.h')

.PHONY: run test soak bench conformance lint clean
# Two pips must not write to one environment at once.
.NOTPARALLEL:

run: $(VENV)/.built
	$(PY) examples/mnist.py $(ARGS)

test: $(VENV)/.dev $(VENV)/.built
	$(PY) -m pytest $(ARGS)

soak: $(VENV)/.dev $(VENV)/.built
	SOAK_PERCENT=100 $(PY) -m pytest --capture=no tests/integration/test_soak.py $(ARGS)

bench: $(VENV)/.dev $(VENV)/.built
	$(PY) -m benchmarks $(ARGS)

conformance: $(VENV)/.dev $(VENV)/.built
	mkdir -p build
	$(PY) -m torch_ort check --suite all --dtype all --json build/conformance.json --markdown docs/ops.md $(ARGS)

lint: $(VENV)/.dev
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy -p torch_ort
	$(VENV)/bin/clang-format --dry-run -Werror $(NATIVE)

clean:
	rm -rf $(VENV) build dist *.egg-info
	find torch_ort -name '*.so' -delete

# Enough to build the device and run the example. Of mlxtend that needs only the digits.
$(VENV)/.base:
	$(PYTHON) -m venv $(VENV)
	$(PIP) torch==2.13.0
	$(PIP) --constraint requirements-dev.txt setuptools ninja py-rattler numpy onnx onnxruntime tqdm
	$(PIP) --no-deps mlxtend
	touch $@

$(VENV)/.dev: $(VENV)/.base requirements-dev.txt
	$(PIP) --requirement requirements-dev.txt
	touch $@

$(VENV)/.built: $(VENV)/.base setup.py pyproject.toml $(NATIVE)
	@echo "Compiling the extension; the first time takes a few minutes."
	$(PIP) --no-build-isolation --editable .
	touch $@
