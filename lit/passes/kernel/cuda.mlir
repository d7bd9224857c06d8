// RUN: hlolink-opt %s --split-input-file --verify-diagnostics --hlolink-lower=platform=cuda | FileCheck %s

// A source kernel takes its launch from the call, and its code travels in the call's parameters.
// CHECK-LABEL: func.func @ready
// CHECK: stablehlo.custom_call @hlolink_cuda_launch(%0)
// CHECK-SAME: convention = "cuda", entries = "k", image = "{{[A-Za-z0-9+/=]+}}"
// CHECK-SAME: steps = array<i64: 1, 2, 3, 4, 5, 6, 70000>
kernel.source @k {language = "cuda", text = ".version 6.0 .entry k(.param .u64 x, .param .u64 y) {}"}
func.func @ready(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = kernel.call @k(%x) {grid = [1, 2, 3], block = [4, 5, 6], shared_bytes = 70000} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// The host repeats a serial loop. The body's own buffer is a further result, in front of the token.
// CHECK-LABEL: func.func @staged
// CHECK: %[[CALL:.*]]:3 = stablehlo.custom_call @hlolink_cuda_launch
// CHECK-SAME: initial = array<i64: -1, -2>
// CHECK-SAME: steps = array<i64: -1, 5, 2, 0, 0, 0, 0, 4, 1, 1, 256, 1, 1, 0, 4, 1, 1, 256, 1, 1, 0>
// CHECK-SAME: -> (tensor<1000xf32>, tensor<4096xui8>, !stablehlo.token)
// CHECK: stablehlo.optimization_barrier %[[CALL]]#0
kernel.func @k() outs(%y: memref<1000xf32>) {
  %own = memref.alloc() : memref<1000xf32>
  affine.for %step = 0 to 5 {
    linalg.add ins(%y, %y : memref<1000xf32>, memref<1000xf32>) outs(%own : memref<1000xf32>)
    memref.copy %own, %y : memref<1000xf32> to memref<1000xf32>
  }
  kernel.return
}
func.func @staged() -> tensor<1000xf32> {
  %y = kernel.call @k() {side_effect} : () -> tensor<1000xf32>
  return %y : tensor<1000xf32>
}

// -----

// A buffer of dynamic shape cannot outlast a launch, so one block runs the loops that use it.
// CHECK-LABEL: func.func @dynamic
// CHECK: steps = array<i64: 1, 1, 1, 1024, 1, 1, 0>
kernel.func @k(%n: index) outs(%y: memref<?xf32>) {
  %own = memref.alloc(%n) : memref<?xf32>
  linalg.add ins(%y, %y : memref<?xf32>, memref<?xf32>) outs(%own : memref<?xf32>)
  memref.copy %own, %y : memref<?xf32> to memref<?xf32>
  kernel.return
}
func.func @dynamic(%n: tensor<i32>) -> tensor<9xf32> {
  %y = kernel.call @k(%n) : (tensor<i32>) -> tensor<9xf32>
  return %y : tensor<9xf32>
}
