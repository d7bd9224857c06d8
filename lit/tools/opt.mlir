// RUN: hlolink-opt --hlolink-lower %s | FileCheck %s
// RUN: hlolink-opt --hlolink-lower < %s | FileCheck %s
// RUN: hlolink-opt --hlolink-lower %s -o %t && FileCheck %s < %t
// CHECK: @hlolink_cpu_allreduce

// RUN: hlolink-opt --pass-pipeline='builtin.module(hlolink-lower{platform=cuda abi=legacy},cse)' %s | FileCheck %s --check-prefix=OPTIONS
// OPTIONS: @hlolink_cuda_legacy_allreduce

// RUN: hlolink-opt --hlolink-lower --mlir-print-ir-after-all %s 2>&1 | FileCheck %s --check-prefix=STEPS
// STEPS: IR Dump After mpi-thread-tokens
// STEPS: IR Dump After mpi-to-stablehlo
// STEPS: IR Dump After kernel-to-stablehlo

// RUN: not hlolink-opt --hlolink-lower=platform=tpu %s 2>&1 | FileCheck %s --check-prefix=PLATFORM
// PLATFORM: hlolink-lower: 'platform' must be cpu or cuda, got 'tpu'
// RUN: not hlolink-opt --mpi-to-stablehlo=abi=old %s 2>&1 | FileCheck %s --check-prefix=ABI
// ABI: mpi-to-stablehlo: 'abi' must be ffi or legacy, got 'old'
// RUN: not hlolink-opt --hlolink-lower=speed=11 %s 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: no such option speed
// RUN: not hlolink-opt --pass-pipeline='builtin.module(func.func(hlolink-lower))' %s 2>&1 | FileCheck %s --check-prefix=NESTED
// NESTED: hlolink-lower runs on builtin.module, not on func.func

// RUN: not hlolink-opt %t.missing 2>&1 | FileCheck %s --check-prefix=READ
// READ: cannot read '{{.*}}.missing': No such file
// RUN: not hlolink-opt %s -o %t.missing/out.mlir 2>&1 | FileCheck %s --check-prefix=WRITE
// RUN: not hlolink-opt %s -o /dev/full 2>&1 | FileCheck %s --check-prefix=WRITE
// WRITE: hlolink-opt: error: cannot write

// A failure leaves the output as it was.
// RUN: echo garbage | not hlolink-opt -o %t && FileCheck %s < %t

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = mpi.allreduce sum %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
