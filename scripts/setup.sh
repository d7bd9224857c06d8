#!/usr/bin/env bash
# Installs whatever is missing, and says so.
#
# usage: setup.sh llvm-prefix     print where LLVM 22 with MLIR is, if anywhere
#        setup.sh base            a C++ compiler, LLVM 22, an MPI and .venv
#        setup.sh test            those, and both MPI families
#        setup.sh bench           those of base, and mpi4jax
set -euo pipefail
cd "$(dirname "$0")/.."

have() { command -v "$1" >/dev/null; }

llvm_prefix() {
  local config prefix
  for config in "${MLIR_SYS_220_PREFIX:-}/bin/llvm-config" llvm-config-22 llvm-config; do
    [[ $("$config" --version 2>/dev/null) == 22.* ]] || continue
    prefix=$("$config" --prefix)
    if [[ -e $prefix/include/mlir-c/IR.h && -x $prefix/bin/mlir-tblgen ]]; then
      echo "$prefix"
      return
    fi
  done
}

missing_packages() {
  local prefix
  prefix=$(llvm_prefix)
  have c++ || echo g++
  # Debian splits LLVM into packages. An LLVM from elsewhere is taken as it is.
  if [[ -z $prefix || $prefix == /usr/lib/llvm-22 ]]; then
    for package in libmlir-22-dev mlir-22-tools llvm-22-dev llvm-22-tools libclang-22-dev \
      libclang-common-22-dev libpolly-22-dev libzstd-dev zlib1g-dev libxml2-dev; do
      [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed" ]] || echo "$package"
    done
  fi
  if ! have mpicc || ! have mpirun; then
    echo openmpi-bin libopenmpi-dev
  fi
  if [[ $1 == test ]] && have apt-get && [[ ! -x $(command -v mpicc) || $(command -v mpicc) == /usr/bin/* ]]; then
    have mpirun.openmpi && [[ -e $(mpicc.openmpi --showme:incdirs 2>/dev/null | cut -d' ' -f1)/mpi.h ]] ||
      echo openmpi-bin libopenmpi-dev
    have mpirun.mpich && mpicc.mpich -E -include mpi.h -xc /dev/null >/dev/null 2>&1 || echo mpich libmpich-dev
    have ip || echo iproute2
  fi
  "${PYTHON:-python3}" -c 'import ensurepip' 2>/dev/null || [[ -x .venv/bin/pip ]] || echo python3-venv
}

install_system() {
  local packages sudo=()
  read -ra packages <<<"$(missing_packages "$1" | tr ' ' '\n' | sort -u | tr '\n' ' ')"
  ((${#packages[@]})) || return 0
  if ! have apt-get; then
    echo "setup: install your system's equivalents of these Debian packages: ${packages[*]}" >&2
    exit 1
  fi
  ((EUID == 0)) || sudo=(sudo)
  echo "setup: installing ${packages[*]}"
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
  # The runtime embeds an adapter for each MPI that is there when it is built.
  touch runtime/build.rs
}

# Installs a requirements file, unless .venv already holds this version of it.
install_python() {
  local file=$1 stamp
  stamp=.venv/$(tr / - <<<"$file")
  shift
  [[ -x .venv/bin/pip ]] || "${PYTHON:-python3}" -m venv .venv
  cmp -s "$file" "$stamp" && return
  echo "setup: installing into .venv: $(grep -v '^#' "$file" | tr '\n' ' ')"
  .venv/bin/pip install -q "$@" -r "$file"
  cp "$file" "$stamp"
}

if [[ $1 == llvm-prefix ]]; then
  llvm_prefix
  exit
fi
install_system "$1"
install_python requirements.txt
if [[ $1 == bench ]]; then
  # mpi4jax compiles against the jax and mpi4py that it will run with.
  install_python benches/requirements.txt --no-build-isolation
fi
