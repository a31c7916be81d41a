# Every target sets up what it needs in .venv. ARGS goes to the command: make run ARGS="--epochs 1".

PYTHON ?= python3
# make test TORCH=2.16 takes another release, in an environment of its own. Each of those needs 7 GB.
TORCH := 2.13
TORCHES := $(shell sed -n 's/^SUPPORTED = //p' torch_ort/versions.py | tr -d '(",)')
VENV := $(if $(filter 2.13,$(TORCH)),.venv,build/torch/$(TORCH))
PY := $(VENV)/bin/python
PIP := $(PY) -m pip install --disable-pip-version-check

# PyTorch's extension builder looks for ninja on PATH.
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
export ORT_DISABLE_TELEMETRY := 1

NATIVE := $(shell find csrc test_execution_provider -name '*.cpp' -o -name '*.inc' -o -name '*.h')

.PHONY: run test test-sweeps test-quick test-torches test-oldest wheels unpacked-wheel webgpu packaging sanitize soak programs bench bench-tokens conformance lint clean
# Two pips must not write to one environment at once.
.NOTPARALLEL:

run: $(VENV)/.built
	$(PY) examples/mnist.py $(ARGS)

# OpenVINO's plugin offers only Intel CPUs. On others, its tests use a build of ONNX Runtime that has it built in.
OPENVINO_BUILD := $(VENV)/openvino
export OPENVINO_RUNTIME := $(CURDIR)/$(OPENVINO_BUILD)/onnxruntime/capi/libonnxruntime.so.1.24.1
OPENVINO_SETTING := $(if $(shell grep -m1 GenuineIntel /proc/cpuinfo),,TORCH_ORT_LIBRARY=$(OPENVINO_RUNTIME))
OPENVINO_TESTS = $(shell grep -rl --include='test_*.py' mark.openvino tests)

PYTEST := -m pytest $(if $(ARGS),,--numprocesses 2 --dist loadfile --no-loadscope-reorder) -m 'not openvino and not sweep and not webgpu and not packaging'

test: $(VENV)/.dev $(VENV)/.built $(OPENVINO_BUILD)
	$(PY) $(PYTEST) $(ARGS)
	$(if $(ARGS),,$(OPENVINO_SETTING) $(PY) -m pytest --numprocesses 2 -m openvino $(OPENVINO_TESTS))

test-sweeps: $(VENV)/.dev $(VENV)/.built
	$(PY) -m pytest --numprocesses 2 -m sweep $(ARGS)

# On the oldest onnx and onnxruntime that pyproject.toml allows.
test-oldest: $(VENV)/.dev $(VENV)/.built
	rm -rf build/oldest
	$(PIP) --no-deps --target build/oldest $$(grep -oE 'onnx(runtime)?>=[0-9.]+' pyproject.toml | tr '>' =)
	PYTHONPATH=$(CURDIR)/build/oldest $(PY) $(PYTEST) $(ARGS)

QUICK_TESTS := tests/ops tests/compiler tests/providers
QUICK_TESTS += $(addprefix tests/test_,compare.py compile.py custom_ops.py deferral.py device.py errors.py explain.py)
QUICK_TESTS += $(addprefix tests/test_,optimizers.py overlap.py providers.py views.py)
QUICK_TESTS += $(addprefix tests/integration/test_,autocast.py autograd.py device_module.py dlpack_protocol.py)
QUICK_TESTS += $(addprefix tests/integration/test_,import.py profiler.py serialization.py transforms.py)
test-quick: $(VENV)/.dev $(VENV)/.built
	$(PY) $(PYTEST) $(or $(ARGS),$(QUICK_TESTS))

test-torches:
	set -e; for torch in $(TORCHES); do $(MAKE) test-quick TORCH=$$torch; done

# A wheel is built for each release, and all are unpacked in one place. They differ only in the extension.
wheels: $(VENV)/.base
	rm -rf build/wheels dist
	$(PIP) auditwheel patchelf
	set -e; for torch in $(TORCHES); do $(MAKE) unpacked-wheel TORCH=$$torch; done
	$(PY) -m wheel pack --dest-dir build/wheels build/wheels/all/*
	$(PY) -m auditwheel repair --strip --exclude 'libtorch*' --exclude libc10.so --wheel-dir dist build/wheels/*.whl

unpacked-wheel: $(VENV)/.base
	$(PIP) wheel
	$(PY) -m pip wheel --no-deps --no-build-isolation --wheel-dir build/wheels/$(TORCH) .
	$(PY) -m wheel unpack --dest build/wheels/all build/wheels/$(TORCH)/*.whl

# Needs micromamba, and the Vulkan loader (Debian's libvulkan1).
webgpu: $(VENV)/.dev $(VENV)/.built $(VENV)/lavapipe
	$(PIP) --no-deps onnxruntime-ep-webgpu
	ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 VK_ICD_FILENAMES=$$(ls $(CURDIR)/$(VENV)/lavapipe/share/vulkan/icd.d/lvp*.json) \
		$(PY) -m pytest -m webgpu $(ARGS)

packaging: $(VENV)/.dev $(VENV)/.built wheels
	$(PY) -m pytest -m packaging $(ARGS)

# Builds a copy of the sources with AddressSanitizer and UBSan. Python itself leaks by design, and
# OpenVINO cannot be loaded beside them.
CORE_TESTS := $(addprefix tests/test_,views.py device.py providers.py deferral.py fused_kernel.py errors.py faults.py)
CORE_TESTS += tests/test_bindings.py tests/test_formulas.py tests/integration/test_overlapping_threads.py
sanitize: $(VENV)/.dev
	mkdir -p build/sanitize
	rm -rf $(addprefix build/sanitize/,csrc test_execution_provider tests torch_ort)
	git ls-files | xargs cp --parents --preserve=timestamps --target-directory=build/sanitize
	cd build/sanitize && TORCH_ORT_SANITIZE=1 python setup.py egg_info build_ext --inplace
	cd build/sanitize && LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1 \
		python -m pytest --capture=sys -m 'not openvino' $(or $(ARGS),$(CORE_TESTS))

soak: $(VENV)/.dev $(VENV)/.built
	SOAK_PERCENT=100 $(PY) -m pytest --capture=no tests/integration/test_soak.py $(ARGS)

# ARGS="--first 500 --count 100 --jobs 4" chooses the seeds and the number of processes.
programs: $(VENV)/.dev $(VENV)/.built
	OMP_NUM_THREADS=1 $(PY) -m tests.programs $(ARGS)

bench: $(VENV)/.dev $(VENV)/.built $(OPENVINO_BUILD)
	$(PY) -m benchmarks $(ARGS)
	$(if $(ARGS),,$(PY) -m benchmarks.tokens)

bench-tokens: $(VENV)/.dev $(VENV)/.built
	$(PY) -m benchmarks.tokens $(ARGS)

conformance: $(VENV)/.dev $(VENV)/.built
	mkdir -p build
	$(PY) -m torch_ort check --suite all --dtype all --jobs $(shell nproc) --json build/conformance.json --markdown docs/ops.md $(ARGS)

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
	$(PIP) --requirement build_support/requirements-torch-$(TORCH).txt
	$(PIP) --constraint requirements-dev.txt setuptools ninja py-rattler numpy onnx onnxruntime safetensors wrapt tqdm
	$(PIP) --no-deps mlxtend
	touch $@

$(VENV)/.dev: $(VENV)/.base requirements-dev.txt
	$(PIP) --requirement requirements-dev.txt
	touch $@

$(VENV)/.built: $(VENV)/.base setup.py pyproject.toml $(NATIVE)
	@echo "Compiling the extension; the first time takes a few minutes."
	$(PIP) --no-build-isolation --editable .
	$(PY) -m compileall -q torch_ort
	touch $@

$(VENV)/openvino: | $(VENV)/.base
	$(PIP) --no-deps --target $@ onnxruntime-openvino==1.24.1

$(VENV)/lavapipe: | $(VENV)/.base
	micromamba create --yes --prefix $(CURDIR)/$@ --channel conda-forge mesa-lavapipe
