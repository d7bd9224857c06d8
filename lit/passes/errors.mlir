// RUN: hlolink-opt %s --split-input-file --verify-diagnostics --hlolink-lower

func.func @f(%x: tensor<4xf32>, %z: tensor<f32>) {
  %r = stablehlo.reduce(%x init: %z) across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
    reducer(%a: tensor<f32>, %b: tensor<f32>) {
    // expected-error @+1 {{'mpi.comm_size' op cannot run inside 'stablehlo.reduce'; compute its result before that op}}
    %n = mpi.comm_size : tensor<i32>
    stablehlo.return %a : tensor<f32>
  }
  return
}

// -----

kernel.extern @k
func.func private @inner() {
  // expected-error @+1 {{'kernel.call' op cannot run inside 'stablehlo.reduce'}}
  kernel.call @k() : () -> ()
  return
}
func.func @f(%x: tensor<4xf32>, %z: tensor<f32>) {
  %r = stablehlo.reduce(%x init: %z) across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
    reducer(%a: tensor<f32>, %b: tensor<f32>) {
    func.call @inner() : () -> ()
    stablehlo.return %a : tensor<f32>
  }
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{communicates, so its last operand and result must be tokens}}
  %y = stablehlo.custom_call @hlolink_cpu_allreduce(%x) : (tensor<f32>) -> tensor<f32>
  return
}
