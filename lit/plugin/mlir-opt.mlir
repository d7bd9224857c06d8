// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(cse,hlolink-lower{platform=cuda abi=legacy})' > %t
// RUN: FileCheck %s < %t
// RUN: hlolink-opt %s --cse --hlolink-lower='platform=cuda abi=legacy' | diff %t -
// CHECK: stablehlo.add
// CHECK: stablehlo.custom_call @hlolink_cuda_legacy_allreduce
// CHECK: stablehlo.custom_call @hlolink_cuda_legacy_kernel

// RUN: not mlir-opt %s --load-dialect-plugin=%plugin --pass-pipeline='builtin.module(mpi-to-stablehlo{abi=old})' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OPTION
// OPTION: 'abi' must be ffi or legacy, got 'old'

// RUN: echo | not mlir-opt --load-pass-plugin=%plugin --pass-pipeline='builtin.module(hlolink-lower)' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DIALECTS
// DIALECTS: lacks hlolink's dialects; pass --load-dialect-plugin

// RUN: not mlir-opt %s --load-dialect-plugin=%plugin --convert-shard-to-mpi 2>&1 | FileCheck %s --check-prefix=BOTH
// RUN: not hlolink-opt %s --convert-shard-to-mpi 2>&1 | FileCheck %s --check-prefix=BOTH
// BOTH: --convert-shard-to-mpi needs upstream MLIR's mpi dialect

// The kernel compiler gives the same code in either tool.
// RUN: env HLOLINK_CACHE_DIR=/dev/null/none mlir-opt %S/../passes/kernel/compile.mlir --split-input-file \
// RUN:   --load-dialect-plugin=%plugin --load-pass-plugin=%plugin --pass-pipeline='builtin.module(hlolink-lower)' > %t
// RUN: hlolink-opt %S/../passes/kernel/compile.mlir --split-input-file --hlolink-lower | diff %t -

// The example of the Rust API.
// RUN: embed-example < %s | FileCheck %s --check-prefix=EMBED
// EMBED: stablehlo.custom_call @hlolink_cuda_allreduce

kernel.extern @k
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %twice = stablehlo.add %x, %x : tensor<4xf32>
  %sum = mpi.allreduce sum %twice : tensor<4xf32>
  %y = kernel.call @k(%sum) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
