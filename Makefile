PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
COMMA := ,
# cuda12, cuda13 or nothing, by NVIDIA's driver. On a cluster's login node: make install CUDA_EXTRA=cuda12
CUDA_EXTRA ?= $(shell $(PYTHON) -I lipnets/ops/nvidia_driver.py)
EXTRA := $(CUDA_EXTRA)
INSTALLED := $(VENV)/.installed$(EXTRA:%=-%)
BUILD_INPUTS := pyproject.toml requirements.txt CMakeLists.txt $(shell find lipnets -name '*.cc' -o -name '*.h')

.PHONY: install quickstart test-quick test test-slow lint docs benchmark

install: $(INSTALLED)

$(INSTALLED): $(BUILD_INPUTS)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(if $(EXTRA),-e '.[dev$(COMMA)$(EXTRA)]',-r requirements.txt)
	touch $@

quickstart: $(INSTALLED)
	$(BIN)/python train.py --config configs/quickstart.py

test-quick: $(INSTALLED)
	$(BIN)/python -m pytest -n 2 --dist loadfile $(shell grep '^tests/' tests/quick.txt)

test: $(INSTALLED)
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

test-slow: $(INSTALLED)
	$(BIN)/python -m pip install --quiet -e '.[crosscheck]'
	$(BIN)/python -m pytest -m slow

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	rm -rf build/docs docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/kernels.py
