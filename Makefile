# Each target first installs whatever it is missing; see scripts/setup.sh.

.PHONY: demo test test-long test-newest test-sharded test-stress test-mpis test-jax test-arm test-apps test-transformations test-gpu test-dist test-install memcheck fuzz dist build plugin bench gpu-bundle docs lint compile package
.NOTPARALLEL:

# Expanded in each recipe, so that it sees an LLVM that set-up has only just installed.
LLVM = $(shell scripts/setup.sh llvm-prefix)
RUN = MLIR_SYS_220_PREFIX="$(LLVM)" TABLEGEN_220_PREFIX="$(LLVM)" \
      PATH="$(CURDIR)/target/release:$(CURDIR)/.venv/bin:$$PATH"
# Lets Open MPI run as root and with more ranks than cores, and keeps its traffic on this machine.
LOCAL = OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
        PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_oob_tcp_if_include=lo \
        OMPI_MCA_btl=self,vader UCX_TLS=self,sm

ARM = aarch64-unknown-linux-gnu
FOR_ARM = RUSTC=$(CURDIR)/target/arm-rust/bin/rustc CARGO_TARGET_DIR=$(CURDIR)/target/arm \
          CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
          CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64 -L /usr/aarch64-linux-gnu'
MULTI_RANK = $(addprefix tests/runtime/,comm/test_mpi.py comm/test_messages.py comm/test_requests.py \
             transport/test_allreduce.py transport/test_uneven.py pairing)
QUICK = not long and not sharded and not stress and not apps and not arm and not install and not memcheck
NOT_BY_DEFAULT = --exclude hlolink-plugin --exclude hlolink-python --exclude hlolink-mpi-adapter

# Its tools are not optimised, which makes them much quicker to build.
demo: setup-demo
	$(RUN) CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CFLAGS=-O0 CXXFLAGS=-O0 \
	  cargo build --release --locked --target-dir target/unoptimised -p hlolink
	@$(LOCAL) PATH="$(CURDIR)/target/unoptimised/release:$(CURDIR)/.venv/bin:$$PATH" examples/train/demo.sh target/demo

test: setup-test compile package plugin
	$(RUN) cargo test --release --locked
	$(RUN) lit -sv lit
	$(RUN) pytest -m '$(QUICK)'

test-long: setup-test setup-long compile package plugin
	$(RUN) pytest -m long
	@# The tests that depend most on JAX's version, again with the newest JAX.
	@if [ -x .venv/newest/bin/pytest ]; then $(RUN) .venv/newest/bin/pytest -m '$(QUICK) and jax_version'; \
	else echo "skipped the tests on the newest JAX, which needs Python 3.12 or later"; fi

# The long ones among those, which would make CI too long.
test-newest: setup-test compile package
	$(RUN) .venv/newest/bin/pytest -m 'jax_version and long and not sharded'

test-sharded: setup-test compile package
	$(RUN) pytest -m sharded
	@if [ -x .venv/newest/bin/pytest ]; then $(RUN) .venv/newest/bin/pytest -m sharded; \
	else echo "skipped the tests on the newest JAX, which needs Python 3.12 or later"; fi

# The heaviest runs, most with more ranks than cores.
test-stress: setup-test compile package
	$(RUN) pytest -m stress -n 0

# The multi-rank tests, on MPIs from their makers' wheels.
test-mpis: setup-test setup-mpis compile package
	for mpi in $(or $(ONLY),openmpi5 mpich5 mpich5-abi intel); do \
	  $(RUN) HLOLINK_TEST_MPI=$$mpi pytest -m '$(QUICK)' $(MULTI_RANK) || exit; done

# The quick tests that depend on JAX's version, with the JAX of VERSION.
test-jax: setup-test compile package
	@scripts/setup.sh jax $(VERSION)
	@.venv/jax-$(VERSION)/bin/pip install -q --disable-pip-version-check --no-deps --force-reinstall target/wheels/*.whl
	$(RUN) .venv/jax-$(VERSION)/bin/pytest -m '$(QUICK) and jax_version'

test-arm: setup-arm compile
	$(RUN) $(FOR_ARM) cargo build --release --locked --target $(ARM) -p hlolink-runtime
	$(RUN) $(FOR_ARM) HLOLINK_TEST_ROUNDS=100 cargo test --release --locked --tests --target $(ARM) -p hlolink-runtime
	$(RUN) pytest -m arm

test-apps: setup-test setup-apps package
	$(RUN) pytest -m apps -n 0

# Many more of the random JAX programs that `make test` tries. SEEDS=START:STOP resumes a run.
test-transformations: setup-test compile package
	$(RUN) HLOLINK_TEST_SEEDS=$(or $(SEEDS),0:5000) pytest -n 0 -s tests/python/test_jax_property.py

test-gpu: setup-test compile package
	@.venv/bin/pip install -q --disable-pip-version-check "jax[cuda12]"
	$(RUN) pytest --real-gpu

# The install tests that need no second build.
test-dist: dist
	$(RUN) pytest -m install -n 0 -k 'tarball or wheel or crates'

test-install: demo dist
	$(RUN) pytest -m install -n 0

memcheck: setup-memcheck compile
	$(RUN) HLOLINK_TEST_ROUNDS=100 cargo test --release --locked --tests --config \
	  "target.'cfg(unix)'.runner = ['valgrind', '-q', '--error-exitcode=99', '--suppressions=$(CURDIR)/tests/helpers/valgrind.supp']"
	$(RUN) pytest -m memcheck

fuzz: setup-test
	$(RUN) fuzz/run.sh $(or $(SECONDS),600) $(ONLY)

# Set-up for the tests installs both MPI families.
dist: setup-test setup-dist compile plugin
	@# Beside the other packages, each dependency has the features that it was built with.
	$(RUN) cargo build --release --locked --workspace $(NOT_BY_DEFAULT) --lib --bins
	$(RUN) scripts/dist.sh

build: setup-base compile package

# A change in how MLIR is linked triggers no rebuild, so the plugin has a target folder of its own.
plugin: setup-base
	$(RUN) MLIR_SYS_LINK_SHARED=1 cargo build --release --locked -p hlolink-plugin --target-dir target/plugin
	@cp target/plugin/release/libhlolink_plugin.so target/plugin/

docs: build
	$(RUN) python scripts/reference.py

bench: setup-bench compile package
	$(RUN) $(LOCAL) python benches/run.py $(ONLY)

gpu-bundle: setup-test compile package
	rm -rf target/gpu-bundle
	$(RUN) python benches/gpu/bundle.py target/gpu-bundle

lint: setup-base
	$(RUN) cargo fmt --all --check
	$(RUN) cargo clippy --release --locked --workspace --all-targets -- -D warnings
	$(RUN) cargo clippy --release --locked -p hlolink-mpi-adapter --no-default-features -- -D warnings
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy

compile:
	$(RUN) cargo build --release --locked
	@cp target/nested/libhlolink_mpi_*.so target/release/

# Builds the wheel, and installs it into each environment that set-up has made.
package:
	@rm -rf target/wheels
	$(RUN) maturin build --release --locked --quiet
	@for pip in .venv/bin/pip .venv/newest/bin/pip .venv/apps/bin/pip; do \
	  [ ! -x $$pip ] || $$pip install -q --disable-pip-version-check --no-deps --force-reinstall target/wheels/*.whl || exit; done

setup-%:
	@scripts/setup.sh $*
