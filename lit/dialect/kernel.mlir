// RUN: hlolink-opt %s | FileCheck %s
// RUN: hlolink-opt %s --mlir-print-op-generic | hlolink-opt | FileCheck %s

// CHECK: kernel.extern @scale {convention = "xla", library = "libscale.so", symbol = "scale"}
// CHECK: kernel.extern @hosted
kernel.extern @scale {library = "libscale.so", symbol = "scale", convention = "xla"}
kernel.extern @hosted

// CHECK: kernel.source @hist {convention = "xla", file = "hist.c", language = "c"}
kernel.source @hist {language = "c", file = "hist.c", convention = "xla"}
kernel.source @hist_cuda {language = "cuda", file = "hist.cu", symbol = "hist"}

// CHECK: kernel.taichi @matvec {path = "aot/matvec", symbol = "taichi_kernel_cpu"}
kernel.taichi @matvec {path = "aot/matvec", symbol = "taichi_kernel_cpu"}

// CHECK: kernel.variants @op {cpu = @hist, cuda = @hist_cuda}
kernel.variants @op {cpu = @hist, cuda = @hist_cuda}

// CHECK: kernel.binary @built {code = dense<[127, 69, 76, 70]> : tensor<4xui8>, features = "avx", platform = "cpu"}
kernel.binary @built {code = dense<[127, 69, 76, 70]> : tensor<4xui8>, platform = "cpu", features = "avx"}

// CHECK: kernel.func @fill(%arg0: f32) outs(%arg1: memref<?xf32>) attributes {checked} {
kernel.func @fill(%value: f32) outs(%y: memref<?xf32>) attributes {checked} {
  linalg.fill ins(%value : f32) outs(%y : memref<?xf32>)
  kernel.return
}

// CHECK-LABEL: @call
// CHECK: kernel.call @scale(%arg0) {constants = [4, 2.000000e+00 : f32]} : (tensor<4xf32>) -> tensor<4xf32>
// CHECK: kernel.call @hosted(%0) {aliases = {{\[\[}}0, 0]], side_effect} : (tensor<4xf32>) -> tensor<4xf32>
func.func @call(%x: tensor<4xf32>) {
  %y = kernel.call @scale(%x) {constants = [4 : i64, 2.0 : f32]} : (tensor<4xf32>) -> tensor<4xf32>
  %z = kernel.call @hosted(%y) {aliases = [[0, 0]], side_effect} : (tensor<4xf32>) -> tensor<4xf32>
  return
}
