#!/bin/sh
# Runs rustc for run.sh, with libFuzzer's counters in what is built for `--target`.
# RUSTFLAGS would also reach the builds that build scripts start, which link no libFuzzer.
case " $* " in
  *" --target "*)
    exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
      -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
      -Cllvm-args=-sanitizer-coverage-trace-compares -Cdebug-assertions -Copt-level=2
    ;;
  *) exec "$@" ;;
esac
