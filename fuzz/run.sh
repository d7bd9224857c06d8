#!/usr/bin/env bash
# Fuzzes each target in turn, and stops at the first fault. `make fuzz` runs this.
#
# usage: run.sh SECONDS [TARGET...]
#
# What fails is saved in target/fuzz/TARGET-*. To reduce it:
#   FUZZ_TARGET=TARGET target/fuzz/fuzz -minimize_crash=1 -max_total_time=60 FILE
# Then keep it in fuzz/inputs/TARGET, under a name that starts with "valid-" if it should be accepted.
set -euo pipefail
cd "$(dirname "$0")/.."
seconds=$1
shift
(($#)) || set -- $(grep -l '^pub fn seeds' fuzz/src/*.rs | xargs basename -s .rs)

host=$(rustc --print host-tuple)
RUSTC_WRAPPER=$PWD/fuzz/instrument.sh HLOLINK_NESTED_TARGET_DIR=$PWD/target/nested \
  cargo build --release --locked --target "$host" -p hlolink-fuzz --features libfuzzer
mkdir -p target/fuzz
ln -f "target/$host/release/fuzz" target/fuzz/fuzz

export HLOLINK_CACHE_DIR=target/fuzz/entries TI_SKIP_VERSION_CHECK=ON
for target; do
  corpus=target/fuzz/corpus/$target
  mkdir -p "$corpus"
  case $target in
    plan) [[ -z ${HLOLINK_CORPUS:-} ]] || find "$HLOLINK_CORPUS/mscclpp" -name '*.json' -size -32k -exec cp {} "$corpus" \; ;;
    taichi)
      mkdir -p target/fuzz/modules
      (cd target/fuzz/modules && python ../../../tests/helpers/kernels/taichi_modules.py >/dev/null)
      for module in target/fuzz/modules/*/; do cp "$module/metadata.tcb" "$corpus/$(basename "$module")"; done
      ;;
  esac
  FUZZ_TARGET=$target FUZZ_CORPUS=$corpus target/fuzz/fuzz "$corpus" -max_total_time="$seconds" -max_len=16384 \
    -timeout=20 -rss_limit_mb=4096 -artifact_prefix="target/fuzz/$target-" -print_final_stats=1
done
