PYTHON ?= python$(shell cat .python-version)
SLOW ?= slow
BIN := .venv/bin
# PyPI's Linux builds of PyTorch carry gigabytes of CUDA, so its own CPU index comes first.
TORCH := torch==2.16.0
TORCH_INDEX := https://download.pytorch.org/whl/cpu

.PHONY: setup demo test test-slow lint lint-viewer graphs benchmark

setup: .venv/.development

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.development: .venv/.installed
	$(BIN)/pip install --quiet --no-deps --retries 0 --index-url $(TORCH_INDEX) $(TORCH) || true
	$(BIN)/pip install --quiet $(TORCH) -e '.[dev]'
	touch $@

demo: .venv/.installed
	$(BIN)/python train.py --config=configs/vfnet.py:quick --workdir=runs/demo/model
	$(BIN)/sal360 scenes --out runs/demo/held-out
	$(BIN)/sal360 predict runs/demo/held-out/images --model runs/demo/model --overlay --out runs/demo/maps
	$(BIN)/sal360 evaluate runs/demo/held-out --model runs/demo/model --report runs/demo/report.html
	@echo "Open runs/demo/report.html, or the overlays in runs/demo/maps."

test: setup
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: setup
	$(BIN)/pytest -n 2 --dist worksteal -m "$(SLOW)"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Needs Node.js 26 and glslangValidator.
lint-viewer:
	npx --yes --package typescript@7.1 tsc --allowJs --checkJs --noEmit --strict --target es2025 sal360_jax/viewer/*.js
	glslangValidator -l sal360_jax/viewer/sphere.vert sal360_jax/viewer/sphere.frag

graphs: setup
	$(BIN)/python -m sal360_jax.inference.backends.export

benchmark: setup
	$(BIN)/python -m benchmarks.run
