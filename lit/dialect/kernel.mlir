// RUN: hlolink-opt %s | FileCheck %s
// RUN: hlolink-opt %s --mlir-print-op-generic | hlolink-opt | FileCheck %s

// CHECK: kernel.extern @scale {convention = "xla", library = "libscale.so", symbol = "scale"}
// CHECK: kernel.extern @hosted
kernel.extern @scale {library = "libscale.so", symbol = "scale", convention = "xla"}
kernel.extern @hosted

// CHECK-LABEL: @call
// CHECK: kernel.call @scale(%arg0) {constants = [4, 2.000000e+00 : f32]} : (tensor<4xf32>) -> tensor<4xf32>
// CHECK: kernel.call @hosted(%0) {aliases = {{\[\[}}0, 0]], side_effect} : (tensor<4xf32>) -> tensor<4xf32>
func.func @call(%x: tensor<4xf32>) {
  %y = kernel.call @scale(%x) {constants = [4 : i64, 2.0 : f32]} : (tensor<4xf32>) -> tensor<4xf32>
  %z = kernel.call @hosted(%y) {aliases = [[0, 0]], side_effect} : (tensor<4xf32>) -> tensor<4xf32>
  return
}
