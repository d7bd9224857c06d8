/// Replaces each `kernel.call` by a `stablehlo.custom_call` whose last operands are its constants, and
/// removes the declarations. If a `side_effect` call has no token, it threads tokens first, and it
/// compiles what is not compiled yet. Each `kernel.binary` becomes a private function that returns its bytes,
/// which its calls take as one more operand.

// RUN: hlolink-opt %s --split-input-file --kernel-to-stablehlo | FileCheck %s

// CHECK-NOT: kernel.extern
// CHECK: %[[COUNT:.*]] = stablehlo.constant dense<4> : tensor<i64>
// CHECK: %[[FACTOR:.*]] = stablehlo.constant dense<2.000000e+00> : tensor<f32>
// CHECK: stablehlo.custom_call @hlolink_cpu_kernel(%arg0, %[[COUNT]], %[[FACTOR]])
// CHECK-SAME: convention = "xla", initial = array<i64: -1>, library = "libscale.so"
// CHECK-NOT: has_side_effect
kernel.extern @scale {library = "libscale.so", convention = "xla"}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = kernel.call @scale(%x) {constants = [4 : i64, 2.0 : f32]} : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// CHECK-LABEL: @constants
// CHECK: stablehlo.constant dense<true> : tensor<i1>
// CHECK: stablehlo.constant dense<[1, 2]> : tensor<2xui8>
// CHECK: stablehlo.constant dense<[5.000000e-01, -1.000000e+00]> : tensor<2xf64>
// CHECK: stablehlo.constant dense<> : tensor<0xi32>
kernel.extern @k
func.func @constants() {
  kernel.call @k() {constants = [true, dense<[1, 2]> : tensor<2xui8>, array<f64: 0.5, -1.0>, array<i32>]} : () -> ()
  return
}

// -----

// CHECK-LABEL: @layouts_and_aliases
// CHECK: initial = array<i64: -2, 0>
// CHECK-SAME: operand_layouts = [dense<[0, 1]> : tensor<2xindex>]
// CHECK-SAME: output_tuple_indices = [1], operand_index = 0
// CHECK-SAME: result_layouts = [dense<[1, 0]> : tensor<2xindex>, dense<[0, 1]> : tensor<2xindex>]
kernel.extern @k
func.func @layouts_and_aliases(%x: tensor<2x3xf32>) {
  %y:2 = kernel.call @k(%x) {
    uninitialized, aliases = [[1, 0]],
    operand_layouts = [dense<[0, 1]> : tensor<2xindex>], result_layouts = [[1, 0], [0, 1]]
  } : (tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<2x3xf32>)
  return
}

// -----

// CHECK-LABEL: @side_effect
// CHECK: %[[FIRST:.*]] = stablehlo.custom_call @hlolink_cpu_kernel(%0)
// CHECK-SAME: amid_communication
// CHECK-SAME: has_side_effect = true
// CHECK: mpi.allreduce sum %arg0 after %[[FIRST]]
kernel.extern @k
func.func @side_effect(%x: tensor<f32>) {
  kernel.call @k() {side_effect} : () -> ()
  %y = mpi.allreduce sum %x : tensor<f32>
  return
}

// -----

// CHECK-LABEL: module @inner
// CHECK: library = "inner.so"
// CHECK: library = "outer.so"
kernel.extern @k {library = "outer.so"}
module @inner {
  kernel.extern @k {library = "inner.so"}
  func.func @f() {
    kernel.call @k() : () -> ()
    return
  }
}
func.func @f() {
  kernel.call @k() : () -> ()
  return
}
