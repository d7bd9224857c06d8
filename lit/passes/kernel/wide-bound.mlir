// RUN: hlolink-opt %s --kernel-compile=platform=cuda | FileCheck %s
// CHECK: steps = array<i64: 1,
kernel.func @k() outs(%y: memref<64xf32>) {
  %lo = arith.constant 0 : i128
  %hi = arith.constant 18446744073709551618 : i128
  %st = arith.constant 1 : i128
  %one = arith.constant 1.0 : f32
  scf.for %t = %lo to %hi step %st : i128 {
    scf.forall (%i) in (64) {
      %v = memref.load %y[%i] : memref<64xf32>
      %w = arith.addf %v, %one : f32
      memref.store %w, %y[%i] : memref<64xf32> }
  }
  kernel.return
}
func.func @main() -> tensor<64xf32> {
  %y = kernel.call @k() : () -> tensor<64xf32>
  return %y : tensor<64xf32>
}
