#!/usr/bin/env bash
# Lowers train.mlir and trains on two ranks. It needs the tools on PATH, JAX, an MPI and a C compiler.
#
# usage: demo.sh [FOLDER]    where it works; hlolink-demo by default
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:-hlolink-demo}"
cd "${1:-hlolink-demo}"

show() { echo "\$ $*"; "$@"; }

# The header lies one way in a checkout, and another in the tarball.
include=$here/../../runtime/include
[[ -d $include ]] || include=$here/../../include
show cc -O2 -shared -fPIC -I"$include" "$here/momentum.c" -o libmomentum.so
show python "$here/data.py" . 2
show hlolink-opt --hlolink-lower "$here/train.mlir" -o lowered.mlir
show mpirun -n 2 hlolink run lowered.mlir \
  -i 'x{rank}.npy' -i 'y{rank}.npy' -i w1.npy -i b1.npy -i w2.npy -i b2.npy \
  -o loss.npy -o trained_w1.npy -o trained_b1.npy -o trained_w2.npy -o trained_b2.npy
python -c 'import numpy; print("loss: %.4f before training, %.4f after" % tuple(numpy.load("loss.npy")))'
