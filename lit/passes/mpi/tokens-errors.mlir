// RUN: hlolink-opt %s --split-input-file --verify-diagnostics --mpi-thread-tokens

func.func @f(%x: tensor<4xf32>, %z: tensor<f32>) {
  %r = stablehlo.reduce(%x init: %z) across dimensions = [0] : (tensor<4xf32>, tensor<f32>) -> tensor<f32>
    reducer(%a: tensor<f32>, %b: tensor<f32>) {
    // expected-error @+1 {{'mpi.allreduce' op cannot be ordered inside 'stablehlo.reduce'}}
    %y = mpi.allreduce sum %a : tensor<f32>
    stablehlo.return %y : tensor<f32>
  }
  return
}

// -----

func.func private @talk(%x: tensor<f32>) -> tensor<f32> {
  %y = mpi.allreduce sum %x : tensor<f32>
  return %y : tensor<f32>
}
func.func @f(%x: tensor<4xf32>) {
  %r = "stablehlo.map"(%x) <{dimensions = array<i64: 0>}> ({
  ^bb0(%a: tensor<f32>):
    // expected-error @+1 {{'func.call' op cannot be ordered inside 'stablehlo.map'}}
    %y = func.call @talk(%a) : (tensor<f32>) -> tensor<f32>
    stablehlo.return %y : tensor<f32>
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func private @talk(%x: tensor<f32>) -> tensor<f32> {
  %y = mpi.allreduce sum %x : tensor<f32>
  return %y : tensor<f32>
}
func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{refers to @talk, which communicates; only func.call keeps that in order}}
  %y = stablehlo.composite "my.op" %x {decomposition = @talk} : (tensor<f32>) -> tensor<f32>
  return
}

// -----

%x = stablehlo.constant dense<1.0> : tensor<f32>
// expected-error @+1 {{must be inside a func.func, where it can be ordered}}
%y = mpi.allreduce sum %x : tensor<f32>

// -----

// expected-error @+1 {{communicates, so each of its regions must be one block that ends in a return}}
func.func @f(%x: tensor<f32>) {
  cf.br ^next
^next:
  %y = mpi.allreduce sum %x : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>, %p: tensor<i1>) {
  // expected-error @+1 {{expects a condition that returns one value, and a body that carries 1}}
  %r = stablehlo.while(%a = %x) : tensor<f32>
  cond {
    stablehlo.return %p : tensor<i1>
  } do {
    %y = mpi.allreduce sum %a : tensor<f32>
    stablehlo.return
  }
  return
}

// -----

func.func @f(%x: tensor<f32>, %i: tensor<i32>) {
  // expected-error @+1 {{has 0 results, but a branch returns 1}}
  "stablehlo.case"(%i) ({
    %y = mpi.allreduce sum %x : tensor<f32>
    stablehlo.return %y : tensor<f32>
  }) : (tensor<i32>) -> ()
  return
}

// -----

func.func private @f(%x: tensor<f32>) -> tensor<f32> {
  %y = mpi.allreduce sum %x : tensor<f32>
  // expected-error @+1 {{returns fewer values than its function has results}}
  stablehlo.return
}
