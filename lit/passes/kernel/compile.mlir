/// Replaces each `kernel.source`, `kernel.func` and `kernel.taichi` that is called by a `kernel.binary`, one for
/// each set of shapes in the case of a `kernel.func`, and resolves `kernel.variants`. It drops those that are not
/// called, and the functions and globals that only kernels use. With `abi=legacy` a `kernel.taichi` stays.
/// What it compiles goes through [the cache](kernels.md#the-cache).

// RUN: hlolink-opt %s --split-input-file --kernel-compile | FileCheck %s --implicit-check-not=kernel.func

// CHECK: kernel.binary @fill_0 {code = dense<"0x7F454C46{{.*}} platform = "cpu", symbol = "fill"}
// CHECK: kernel.binary @fill_1
// CHECK-NOT: kernel.binary
// CHECK: kernel.call @fill_0
// CHECK: kernel.call @fill_1
// CHECK: kernel.call @fill_0
kernel.func @fill(%value: f32) outs(%y: memref<?xf32>) {
  linalg.fill ins(%value : f32) outs(%y : memref<?xf32>)
  kernel.return
}
func.func @main(%x: tensor<f32>) {
  %a = kernel.call @fill(%x) : (tensor<f32>) -> tensor<4xf32>
  %b = kernel.call @fill(%x) : (tensor<f32>) -> tensor<8xf32>
  %c = kernel.call @fill() {constants = [1.0 : f32]} : () -> tensor<4xf32>
  return
}

// -----

// Only the variant for the platform is looked at.
// CHECK-NOT: kernel.source
// CHECK-NOT: kernel.variants
// CHECK: kernel.call @hosted
kernel.extern @hosted
kernel.source @gpu {language = "cuda", file = "absent.cu"}
kernel.variants @op {cpu = @hosted, cuda = @gpu}
func.func @main() {
  kernel.call @op() : () -> ()
  return
}

// -----

// CHECK-NOT: @only_in_kernels
// CHECK: func.func private @shared
// CHECK-NOT: @only_in_kernels
func.func private @only_in_kernels() {
  func.call @shared() : () -> ()
  return
}
func.func private @shared() { return }
kernel.func @unused() {
  func.call @only_in_kernels() : () -> ()
  kernel.return
}
func.func @main() {
  func.call @shared() : () -> ()
  return
}
