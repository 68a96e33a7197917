PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest -n 2 --dist worksteal
LAUNCHER_TESTS := $(addprefix tests/cluster/test_,launchers.py engines.py commands.py two_nodes.py)
UV ?= uv
# What depends most on the versions of Python and of the libraries.
VERSION_TESTS ?= tests/gpu/test_arithmetic.py \
	$(addprefix tests/models/test_,scoring.py encoder_decoder.py hub.py families.py) \
	tests/prompts/test_chat.py \
	$(addprefix tests/training/test_,training.py lora.py) tests/released/test_format_1.py \
	tests/data/test_hub.py tests/data/tables/test_reading.py \
	tests/cli/test_runs.py::test_a_run_logs_everything_and_tests_its_best_epoch \
	$(addprefix tests/learners/test_,classifiers.py estimator_store.py encoder_tuning.py)
SITE_PACKAGES := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
export TRANSFORMERS_VERBOSITY ?= error
export HF_HUB_DISABLE_PROGRESS_BARS ?= 1

.PHONY: install install-dev run lint
.PHONY: test test-slow test-long test-kills test-team test-slurm test-ray
.PHONY: test-servers test-lm-eval test-floors test-python313
.PHONY: bench bench-learners bench-one-command bench-predict
.PHONY: bench-selection bench-workers
.PHONY: test-gpu bench-gpu bench-nearest bench-precision

install: .venv/.installed

install-dev: .venv/.installed-dev

run: install
	$(BIN)/shotcaller select examples/reviews/reviews.csv selector.max_hours=0.08
	$(BIN)/shotcaller predict examples/reviews/new.csv out=outputs/labelled
	@cat outputs/labelled/predictions.csv

test: .venv/.installed-dev
	$(PYTEST) -m "not slow and not long"

test-slow: .venv/.installed-dev
	$(PYTEST) -m slow

test-long: .venv/.installed-dev
	$(PYTEST) -m long

test-kills: .venv/.installed-dev
	SHOTCALLER_KILLS=50 $(BIN)/pytest tests/survival/test_kills.py

test-team: .venv/.installed-dev
	.ci/with-team-store $(BIN)/pytest tests/cluster/test_team_store.py

test-servers: .venv-auth/.installed .venv-mlflow2/.installed
	SHOTCALLER_TEST_MLFLOW2=$(CURDIR)/.venv-mlflow2/bin/python \
		.venv-auth/bin/python -m pytest tests/survival/test_servers.py

test-slurm: .venv/.installed-dev
	.ci/isolated .ci/with-slurm $(BIN)/pytest $(LAUNCHER_TESTS)

test-ray: .venv-ray/.installed
	.ci/isolated .ci/with-ray .venv-ray/bin/python -m pytest $(LAUNCHER_TESTS)

test-lm-eval: .venv-lm-eval/.installed
	.venv-lm-eval/bin/python -m pytest tests/data/test_beside_lm_eval.py \
		$(addprefix tests/data/files/test_,formats.py right_task.py tasks_command.py) \
		tests/data/tables/test_reading.py

# These two need uv. Each makes an environment of its own, with several GB of torch.
test-floors test-python313: test-%: .venv-%/.installed
	.venv-$*/bin/python -m pytest $(VERSION_TESTS)

# These two download nothing. DEVICE may be mps or cpu, and GPU_PYTHON that of your own environment.
DEVICE ?= cuda
ON_DEVICE = HF_HUB_OFFLINE=1 PYTHONPATH=$(CURDIR)/src SHOTCALLER_TEST_DEVICE=$(DEVICE) \
	$(or $(GPU_PYTHON),$(BIN)/python)

test-gpu: $(if $(GPU_PYTHON),,.venv/.installed-dev)
	$(ON_DEVICE) -m pytest tests/gpu

bench-gpu: $(if $(GPU_PYTHON),,.venv/.installed)
	$(ON_DEVICE) benchmarks/gpu.py

bench-precision: .venv/.installed-lora
	$(BIN)/python benchmarks/precision.py
	$(BIN)/python benchmarks/memory.py

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python benchmarks/run_overhead.py
	$(BIN)/python benchmarks/frozen_encoder.py
	$(BIN)/python benchmarks/scoring.py
	$(BIN)/python benchmarks/scoring_t5.py
	$(BIN)/python benchmarks/scoring_llama.py
	$(BIN)/python benchmarks/busy_core.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/against_setfit.py

bench-learners: install
	$(BIN)/python benchmarks/learners.py

bench-nearest: install
	$(BIN)/python benchmarks/nearest.py

bench-one-command: install
	$(BIN)/python benchmarks/one_command.py

bench-predict: install
	$(BIN)/python benchmarks/predicting.py
	$(BIN)/python benchmarks/calibration.py

bench-selection: .venv/.installed-bench
	$(BIN)/python benchmarks/selection_new_rows.py
	$(BIN)/python benchmarks/selection_errors.py
	$(BIN)/python benchmarks/selection_errors.py --method paired
	$(BIN)/python benchmarks/selection_savings.py
	$(BIN)/python benchmarks/interval_coverage.py 600

bench-workers: install
	$(BIN)/python benchmarks/workers_simulated.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e .
	@touch $@

.venv/.installed-%: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) -e ".[$*]"
	@touch .venv/.installed $@

# Ray alone, on top of .venv, whose tests check what is said when it is missing.
.venv-ray/.installed: .venv/.installed-dev
	$(BIN)/python -m venv .venv-ray
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE_PACKAGES))')" \
		> "$$(.venv-ray/bin/python $(SITE_PACKAGES))/main.pth"
	$(PIP:$(BIN)/%=.venv-ray/bin/%) ray
	@touch $@

# lm-eval on top of .venv, without the constraints: it takes the versions that it needs.
.venv-lm-eval/.installed: .venv/.installed-dev
	$(BIN)/python -m venv .venv-lm-eval
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE_PACKAGES))')" \
		> "$$(.venv-lm-eval/bin/python $(SITE_PACKAGES))/main.pth"
	.venv-lm-eval/bin/python -m pip install --quiet --disable-pip-version-check lm-eval
	@touch $@

# What MLflow's login needs, on top of .venv.
.venv-auth/.installed: .venv/.installed-dev
	$(BIN)/python -m venv .venv-auth
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE_PACKAGES))')" \
		> "$$(.venv-auth/bin/python $(SITE_PACKAGES))/main.pth"
	$(PIP:$(BIN)/%=.venv-auth/bin/%) "mlflow[auth]"
	@touch $@

# The oldest server that is supported. It does not start with SQLAlchemy 2.1.
.venv-mlflow2/.installed: | $(BIN)/python
	$(BIN)/python -m venv .venv-mlflow2
	.venv-mlflow2/bin/python -m pip install --quiet --disable-pip-version-check \
		"mlflow==2.22.*" "sqlalchemy<2.1"
	@touch $@

# The lowest versions that pyproject.toml allows. Some have no wheels after Python 3.11.
.venv-floors/.installed: pyproject.toml
	$(UV) venv --quiet --clear --python 3.11 $(@D)
	$(UV) pip install --quiet --python $(@D) --resolution lowest-direct -e ".[lora]"
	$(UV) pip install --quiet --python $(@D) hypothesis pytest "kernels<0.13"
	@touch $@

.venv-python313/.installed: pyproject.toml constraints.txt
	$(UV) venv --quiet --clear --python 3.13 $(@D)
	$(UV) pip install --quiet --python $(@D) -c constraints.txt -e ".[lora]" \
		hypothesis pytest
	@touch $@
