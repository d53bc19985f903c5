BIN := .venv/bin
READY := .venv/.ready
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
UV = $(firstword $(wildcard $(BIN)/uv) $(shell command -v uv) $(BIN)/uv)
PEERS := .venv-peers
LLAMA := .llama.cpp

.PHONY: setup gpu gym wandb run test lab lint llama-cpp proofs bench bench-audit bench-judge bench-precision bench-scaling bench-full-size cheats rates own-tasks experiment notebooks docs site lock

setup: $(READY)

# uv may be unable to fetch a Python, so conda is tried after it.
$(READY): requirements.txt pyproject.toml
	@test -x $(BIN)/python \
	  || { command -v uv >/dev/null && uv venv --quiet --python 3.12 .venv; } \
	  || { test -n "$(CONDA)" && $(CONDA) create --yes --quiet --prefix "$(CURDIR)/.venv" \
	       --override-channels --channel conda-forge python=3.12 uv; } \
	  || { echo "Python 3.12 is needed. Install uv (pip install uv), micromamba or conda, and run make again."; exit 1; }
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	@touch $@

# CUDA's JAX, for the gpu profile: several GB, on Linux only.
gpu: $(READY)
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[gpu]"

# One of its packages is built from source, so it needs a C compiler.
gym: $(READY)
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[gym]"

wandb: $(READY)
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[wandb]"

run: $(READY)
	$(BIN)/show-your-work run $(ARGS)

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lab: $(READY)
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks/01_data_mix.ipynb $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# PyTorch, PEFT and TRL are peers to compare with, and stay out of the project's environment.
$(PEERS)/.ready: benchmarks/peers.txt
	python3 -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement benchmarks/peers.txt
	@touch $@

# An export is checked in llama.cpp. That proof skips without it.
llama-cpp:
	@test -x $(LLAMA)/bin/llama-server \
	  || { test -n "$(CONDA)" && $(CONDA) create --yes --quiet --prefix "$(CURDIR)/$(LLAMA)" \
	       --override-channels --channel conda-forge "llama.cpp=9222=cpu*"; } \
	  || echo "llama.cpp was not installed, so its proof will be skipped. It needs micromamba or conda."

proofs: gym wandb llama-cpp $(PEERS)/.ready
	$(PEERS)/bin/pip install --quiet ./reward
	UV=$(abspath $(UV)) $(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

bench: $(READY) $(PEERS)/.ready
	$(BIN)/python -m benchmarks.step $(ARGS)

bench-audit: $(READY)
	$(BIN)/python -m benchmarks.audit

bench-judge: $(READY)
	$(BIN)/python -m benchmarks.overlap $(ARGS)

bench-precision: $(READY)
	$(BIN)/python -m benchmarks.precision

bench-scaling: $(READY)
	$(BIN)/python -m benchmarks.scaling

bench-full-size: $(READY)
	$(BIN)/python -m benchmarks.full_size $(ARGS)

cheats: $(READY)
	$(BIN)/python -m benchmarks.cheats $(SOURCES)

rates: $(READY)
	$(BIN)/python -m benchmarks.rates $(CASES) $(ARGS)

own-tasks: $(READY)
	$(BIN)/python -m benchmarks.own_tasks

experiment: $(READY)
	$(BIN)/python -m benchmarks.experiment $(ARGS)
	cp outputs/experiment/experiment.json notebooks/

notebooks: gym
	$(BIN)/python -m benchmarks.refresh_notebooks $(ARGS)

docs: $(READY)
	$(BIN)/python -m benchmarks.settings_page

# Open _site/html/index.html. No notebook is executed.
site: $(READY)
	$(UV) pip install --quiet --python $(BIN)/python --editable ".[site]"
	rm -rf _site
	$(BIN)/sphinx-build -M html . _site --conf-dir docs --quiet --fail-on-warning
	cp _site/html/README.html _site/html/index.html

lock: $(READY)
	$(UV) pip compile --quiet --universal --python-version 3.12 --no-annotate \
	  --custom-compile-command "make lock" requirements.in --output-file requirements.txt
