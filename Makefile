# uv finds or downloads the interpreter that .python-version names. Without uv on the PATH, it is installed in .uv.
UV := $(or $(shell command -v uv),$(CURDIR)/.uv/bin/uv)
BIN := .venv/bin
REFERENCE_BIN := .venv-reference/bin
DEV_REQUIREMENTS := --editable '.[bench,cluster,serve]' --group dev
PARALLEL_PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal
COMPILE := $(UV) pip compile pyproject.toml --quiet --upgrade --universal --all-extras --no-annotate \
	--custom-compile-command 'make constraints'
SITE_SOURCES := README.md CHANGELOG.md CONTRIBUTING.md LICENSE docs examples/README.md src/tabnova/base/README.md \
	benchmarks/report.md benchmarks/*.png

# Without cached bytecode, each process that a test starts would compile torch and pandas again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-main test-reference check lint docs browser constraints

demo: .venv/installed-library
	$(BIN)/python examples/demo.py

# The other checks run beside pytest, so that no core is idle while one of them finishes.
test: .venv/installed-dev browser
	$(MAKE) --no-print-directory --jobs 2 --output-sync test-main lint docs test-reference

test-main: .venv/installed-dev
	UV=$(UV) $(PARALLEL_PYTEST)

test-reference: .venv-reference/installed
	OMP_NUM_THREADS=1 $(REFERENCE_BIN)/pytest -q tests/reference tests/network/test_tokenizer.py

check: lint
	$(PARALLEL_PYTEST) -m 'not slow'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/installed-dev
	rm -rf build/docs && mkdir -p build/docs
	tar -cf - $(SITE_SOURCES) | tar -xf - -C build/docs
	$(BIN)/zensical build --clean

# Chromium from the PATH, else from Debian when run as root, else Playwright's own build.
browser: .venv/installed-dev
	command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { [ "$$(id -u)" = 0 ] && apt-get -qq update && apt-get -qq install --no-install-recommends chromium >/dev/null; } \
		|| $(BIN)/playwright install --with-deps --only-shell chromium

# Pins both environments to the latest releases.
constraints: | $(UV)
	$(COMPILE) --group dev --output-file constraints.txt
	$(COMPILE) --group dev --group reference --output-file tests/reference/constraints.txt

# Runs outside the checkout, where a pyenv shim does not read .python-version.
$(CURDIR)/.uv/bin/uv:
	cd / && python3 -m venv '$(CURDIR)/.uv'
	.uv/bin/pip install --quiet uv

.venv/pyvenv.cfg .venv-reference/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear $(@D)

.venv/installed-library: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(UV) pip install --quiet --python $(@D) --constraints constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(UV) pip install --quiet --python $(@D) --constraints constraints.txt $(DEV_REQUIREMENTS)
	touch $@ .venv/installed-library

.venv-reference/installed: .venv-reference/pyvenv.cfg pyproject.toml tests/reference/constraints.txt | $(UV)
	$(UV) pip install --quiet --python $(@D) --constraints tests/reference/constraints.txt $(DEV_REQUIREMENTS) --group reference
	touch $@
