// RUN: hlolink-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<?xf32>) {
  // expected-error @+1 {{'mpi.allreduce' op operand 0 must be a tensor of static shape, got 'tensor<?xf32>'}}
  %y = mpi.allreduce sum %x : tensor<?xf32>
  return
}

// -----

func.func @f(%x: memref<4xf32>) {
  // expected-error @+1 {{operand 0 must be a tensor of static shape, got 'memref<4xf32>'}}
  %y = mpi.allreduce sum %x : memref<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xi4>) {
  // expected-error @+1 {{operand 0 has the unsupported element type 'i4'}}
  %y = mpi.allreduce sum %x : tensor<4xi4>
  return
}

// -----

func.func @f(%x: tensor<4xf32, "sparse">) {
  // expected-error @+1 {{operand 0 must be a tensor with no encoding}}
  %y = mpi.allreduce sum %x : tensor<4xf32, "sparse">
  return
}

// -----

func.func @f(%x: tensor<4294967296x4294967296xf32>) {
  // expected-error @+1 {{operand 0 is too large for any memory}}
  %y = mpi.allreduce sum %x : tensor<4294967296x4294967296xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{has the unknown reduction 'mean'; expected one of sum, prod, min, max, and, or, xor}}
  %y = mpi.allreduce mean %x : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot reduce f32 with 'xor'}}
  %y = mpi.allreduce xor %x : tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf8E5M2>) {
  // expected-error @+1 {{cannot reduce f8E5M2 with 'sum'}}
  %y = mpi.allreduce sum %x : tensor<4xf8E5M2>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expects 1 operands and 1 results, got 0 and 0}}
  "mpi.allreduce"() {reduction = "sum"} : () -> ()
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{expects its results to have its operands' types}}
  %y = "mpi.allreduce"(%x) {reduction = "sum"} : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %t: !stablehlo.token) {
  // expected-error @+1 {{must both take and return a token, or do neither}}
  %y = "mpi.allreduce"(%x, %t) {reduction = "sum"} : (tensor<4xf32>, !stablehlo.token) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{has no attribute 'grups'}}
  %y = mpi.allreduce sum %x {grups = [[0, 1]]} : tensor<4xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expects 'tensor<i32>' for a rank or a size, got 'tensor<i64>'}}
  %r = mpi.comm_rank : tensor<i64>
  return
}
