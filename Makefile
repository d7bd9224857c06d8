# Each target first installs whatever it is missing; see scripts/setup.sh.

.PHONY: demo test build bench lint compile
.NOTPARALLEL:

# Expanded in each recipe, so that it sees an LLVM that set-up has only just installed.
LLVM = $(shell scripts/setup.sh llvm-prefix)
RUN = MLIR_SYS_220_PREFIX="$(LLVM)" TABLEGEN_220_PREFIX="$(LLVM)" \
      PATH="$(CURDIR)/target/release:$(CURDIR)/.venv/bin:$$PATH"
# Lets Open MPI run as root and with more ranks than cores, and keeps its traffic on this machine.
LOCAL = OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
        PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_oob_tcp_if_include=lo \
        OMPI_MCA_btl=self,vader UCX_TLS=self,sm

demo: build
	@$(RUN) $(LOCAL) examples/train/demo.sh target/demo

test: setup-test compile
	$(RUN) cargo test --release --locked
	$(RUN) lit -sv lit
	$(RUN) pytest

build: setup-base compile

bench: setup-bench compile
	$(RUN) $(LOCAL) python benches/run.py $(ONLY)

lint: setup-base
	$(RUN) cargo fmt --all --check
	$(RUN) cargo clippy --release --locked --workspace --all-targets -- -D warnings
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy

compile:
	$(RUN) cargo build --release --locked
	@cp target/nested/libhlolink_mpi_*.so target/release/

setup-%:
	@scripts/setup.sh $*
