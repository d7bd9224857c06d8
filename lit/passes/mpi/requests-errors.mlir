// RUN: hlolink-opt %s --split-input-file --verify-diagnostics --hlolink-lower

func.func @f(%x: tensor<f32>, %p: tensor<i32>, %c: tensor<i1>) {
  // expected-error @+1 {{'mpi.isend' op gives a request that no 'mpi.wait' waits for}}
  %request = mpi.isend %x to %p : tensor<f32>
  return
}

// -----

func.func private @start(%p: tensor<i32>) -> tensor<i32> {
  // expected-error @+1 {{'mpi.irecv' op gives a request that no 'mpi.wait' waits for}}
  %request = mpi.irecv from %p
  return %request : tensor<i32>
}
func.func @f(%x: tensor<f32>, %p: tensor<i32>, %c: tensor<i1>) {
  %first = func.call @start(%p) : (tensor<i32>) -> tensor<i32>
  %last = stablehlo.while(%request = %first) : tensor<i32> cond {
    stablehlo.return %c : tensor<i1>
  } do {
    mpi.wait %p overlapping(%request : tensor<i32>)
    stablehlo.return %request : tensor<i32>
  }
  return
}

// -----

func.func @f(%x: tensor<f32>, %p: tensor<i32>, %c: tensor<i1>) {
  %request = mpi.isend %x to %p : tensor<f32> loc("halo.mlir":3:1)
  mpi.wait %request loc("halo.mlir":4:1)
  "stablehlo.if"(%c) ({
    // expected-error @+1 {{'mpi.wait' op waits again for the 'mpi.isend' at halo.mlir:3:1; the first wait is at halo.mlir:4:1}}
    mpi.wait %request
    stablehlo.return
  }, {
    stablehlo.return
  }) : (tensor<i1>) -> ()
  return
}

// -----

func.func private @finish(%request: tensor<i32>) {
  mpi.wait %request
  return
}
func.func @f(%x: tensor<f32>, %p: tensor<i32>, %c: tensor<i1>) {
  %request = mpi.isend %x to %p : tensor<f32>
  func.call @finish(%request) : (tensor<i32>) -> ()
  // expected-error @+1 {{'func.call' op waits again for the 'mpi.isend' at}}
  func.call @finish(%request) : (tensor<i32>) -> ()
  return
}

// -----

func.func @f(%x: tensor<f32>, %p: tensor<i32>, %c: tensor<i1>) {
  %request = mpi.isend %x to %p : tensor<f32>
  stablehlo.while() cond {
    stablehlo.return %c : tensor<i1>
  } do {
    // expected-error @+1 {{waits on every trip of its loop for the 'mpi.isend' at}}
    mpi.wait %request
    stablehlo.return
  }
  return
}

// -----

func.func @f(%x: tensor<f32>, %p: tensor<i32>, %c: tensor<i1>) {
  %request = mpi.isend %x to %p : tensor<f32> loc("halo.mlir":3:1)
  // expected-error @+1 {{gives (tensor<f32>), but waits for the 'mpi.isend' at halo.mlir:3:1, which gives nothing}}
  %y = mpi.wait %request : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>, %p: tensor<i32>, %c: tensor<i1>) {
  %request = mpi.irecv from %p {tensors = 2} loc("halo.mlir":3:1)
  // expected-error @+1 {{gives (tensor<f32>), but waits for the 'mpi.irecv' at halo.mlir:3:1, which has tensors = 2}}
  %y, %status = mpi.wait %request {status} : tensor<f32>, tensor<2xi32>
  return
}

// -----

func.func @f(%x: tensor<f32>, %p: tensor<i32>, %c: tensor<i1>) {
  %first = mpi.iallreduce sum %x : tensor<f32> loc("halo.mlir":3:1)
  %last = stablehlo.while(%request = %first) : tensor<i32> cond {
    stablehlo.return %c : tensor<i1>
  } do {
    mpi.barrier
    stablehlo.return %request : tensor<i32>
  }
  // expected-error @+1 {{gives (tensor<f64>), but waits for the 'mpi.iallreduce' at halo.mlir:3:1, which reduces (tensor<f32>)}}
  %y = mpi.wait %last : tensor<f64>
  return
}

// -----

func.func @f(%x: tensor<f32>, %p: tensor<i32>, %c: tensor<i1>) {
  %request = mpi.iallreduce sum %x : tensor<f32> loc("halo.mlir":3:1)
  // expected-error @+1 {{has 'status', but waits for the 'mpi.iallreduce' at halo.mlir:3:1, which has none}}
  %y, %status = mpi.wait %request {status} : tensor<f32>, tensor<2xi32>
  return
}

// -----

func.func @f(%x: tensor<f32>, %p: tensor<i32>, %c: tensor<i1>) {
  %request = mpi.isend %x to %p {comm = "rows"} : tensor<f32> loc("halo.mlir":3:1)
  // expected-error @+1 {{has no comm, but waits for the 'mpi.isend' at halo.mlir:3:1, which has the comm 'rows'}}
  mpi.wait %request
  return
}
