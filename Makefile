PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test lint docs bench gpu-check reproduce install-check lowest-check

demo: $(READY)
	$(BIN)/python examples/digit_photos.py runs/digit_photos
	$(BIN)/ssl-lightning fit --data.source runs/digit_photos --out runs/demo

test: $(READY)
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site

bench: $(READY)
	$(BIN)/python -m benchmarks.speed

# CIFAR10 may name a local copy; without it the data is downloaded.
CIFAR10 ?= $(wildcard ../shared/data/cifar10)
gpu-check: $(READY)
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No CUDA device was found.')"
	timeout 300 $(BIN)/pytest -q -n 8 tests/callbacks tests/methods tests/test_module.py \
		tests/test_cuda.py tests/core/test_capture.py
	timeout 480 $(BIN)/python -m benchmarks.speed
	timeout 240 $(BIN)/ssl-lightning fit --recipe cifar10 $(addprefix --data.source=,$(CIFAR10)) \
		--trainer.callbacks+=PabLO --trainer.max_steps 5000

reproduce: $(READY)
	$(BIN)/ssl-lightning reproduce $(ARGS)

install-check: $(READY)
	bash .ci/install-check

lowest-check: $(READY)
	bash .ci/lowest-check

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
