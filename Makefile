PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PYTEST := pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
export PATH := $(BIN):$(PATH)
export DVC_NO_ANALYTICS := 1

.PHONY: install demo explore test test-quick golden lint test-label-studio label-studio test-datumaro

install: .venv/installed

# overrides.txt swaps mmcv's OpenCV, which needs libGL, for the headless build.
.venv/installed: pyproject.toml constraints.txt overrides.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 14) else "Talisman needs Python 3.11, 3.12 or 3.13. Run make with PYTHON=python3.13.")'
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraints constraints.txt --overrides overrides.txt --editable '.[dev]' opencv-python-headless
	touch $@

data/demo/labels/det_val.json: | install
	python -m talisman.data.synthetic data/demo

demo: data/demo/labels/det_val.json
	TALISMAN_WORDS=0 talisman run

explore: data/demo/labels/det_val.json
	talisman explore data/demo/images --out data/explore --no-words

test: lint
	$(PYTEST) --durations 10

# Every test that starts no CLI, DVC, Prefect or Ray process.
test-quick: install
	$(PYTEST) --quick

# After raising a stage's version in talisman/workspace/stages.py.
golden: install
	pytest tests/released/test_golden.py --record-golden

# Neither mypy nor import-linter can follow the mapping of four folders onto one package, so they are shown the mapped tree.
lint: install
	ruff check .
	ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/talisman
	@ln -s $(addprefix $(CURDIR)/,$(wildcard talisman/*) flows tasks) build/typed/talisman/
	cd build/typed && mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p talisman
	cd build/typed && lint-imports ../../pyproject.toml --no-cache --no-logo

# Label Studio pins its own versions of much that Talisman uses, so it gets its own environment.
.venv-label-studio/bin/label-studio: | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-label-studio
	$(BIN)/uv pip install --quiet --python .venv-label-studio/bin/python --compile-bytecode label-studio

label-studio: .venv-label-studio/bin/label-studio
	sh scripts/label-studio.sh .venv-label-studio/data 8080

test-label-studio: .venv-label-studio/bin/label-studio
	pytest tests/fleet/test_label_studio.py

# So do the tools that read the exports. CVAT reads and writes datasets through Datumaro.
# FiftyOne's test also needs a MongoDB, at FIFTYONE_DATABASE_URI.
.venv-datumaro/bin/datum: | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-datumaro
	$(BIN)/uv pip install --quiet --python .venv-datumaro/bin/python --overrides overrides.txt datumaro fiftyone supervision opencv-python-headless

test-datumaro: .venv-datumaro/bin/datum
	pytest tests/fleet/test_exports.py tests/fleet/test_export_formats.py
