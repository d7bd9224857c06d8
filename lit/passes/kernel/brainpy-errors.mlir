// RUN: hlolink-opt %s --split-input-file --hlolink-lower='abi=legacy platform=cuda' --verify-diagnostics

kernel.taichi @k {path = "/absent"}
func.func @main() {
  // expected-error @below {{has a side effect, which BrainPy's convention cannot express}}
  kernel.call @k() {side_effect} : () -> ()
  return
}

// -----

kernel.taichi @k {path = "/absent"}
func.func @main(%x: tensor<4xf32>) {
  // expected-error @below {{has aliases, which BrainPy's convention cannot express}}
  %y = kernel.call @k(%x) {aliases = [[0, 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

kernel.taichi @k {path = "/absent"}
func.func @main() {
  // expected-error @below {{has a layout that is not row-major, which BrainPy's convention cannot express}}
  %y = kernel.call @k() {result_layouts = [[0, 1]]} : () -> tensor<2x2xf32>
  return
}

// -----

kernel.taichi @k {path = "/absent"}
func.func @main() {
  // expected-error @below {{has the element type bf16, which BrainPy's convention cannot express}}
  %y = kernel.call @k() : () -> tensor<bf16>
  return
}

// -----

kernel.taichi @k {path = "/absent"}
func.func @main() {
  // expected-error @below {{has a rank above 8, which BrainPy's convention cannot express}}
  %y = kernel.call @k() : () -> tensor<1x1x1x1x1x1x1x1x1xf32>
  return
}

// -----

kernel.taichi @k {path = "/absent", symbol = "other"}
func.func @main() {
  // expected-error @below {{has a kernel not named taichi_kernel_gpu}}
  kernel.call @k() : () -> ()
  return
}
