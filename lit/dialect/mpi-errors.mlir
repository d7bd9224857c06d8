// RUN: hlolink-opt %s --split-input-file --verify-diagnostics

// Each case starts with the number of the constraint that it breaks, from dialect/ods/Constraints.td.

// C1
func.func @f(%x: tensor<?xf32>) {
  // expected-error @+1 {{'mpi.allreduce' op operand 0 must be a tensor of static shape, got 'tensor<?xf32>'}}
  %y = mpi.allreduce sum %x : tensor<?xf32>
  return
}

// -----

// C1
func.func @f(%x: memref<4xf32>) {
  // expected-error @+1 {{operand 0 must be a tensor of static shape, got 'memref<4xf32>'}}
  %y = mpi.allreduce sum %x : memref<4xf32>
  return
}

// -----

// C1
func.func @f(%x: tensor<4xf32, "sparse">) {
  // expected-error @+1 {{operand 0 must be a tensor with no encoding}}
  %y = mpi.allreduce sum %x : tensor<4xf32, "sparse">
  return
}

// -----

// C1
func.func @f(%x: tensor<4294967296x4294967296xf32>) {
  // expected-error @+1 {{operand 0 is too large for any memory}}
  %y = mpi.allreduce sum %x : tensor<4294967296x4294967296xf32>
  return
}

// -----

// C2
func.func @f(%x: tensor<4xi4>) {
  // expected-error @+1 {{operand 0 has the unsupported element type 'i4'}}
  %y = mpi.allreduce sum %x : tensor<4xi4>
  return
}

// -----

// C3
!deep = tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>
func.func @f(%x: !deep) {
  // expected-error @+1 {{has 257 dimensions in a tensor, past the limit of 256}}
  %y = mpi.bcast %x : !deep
  return
}

// -----

// C4
func.func @f(%x: tensor<4xf32>, %t: !stablehlo.token) {
  // expected-error @+1 {{must both take and return a token, or do neither}}
  %y = "mpi.allreduce"(%x, %t) {reduction = "sum"} : (tensor<4xf32>, !stablehlo.token) -> tensor<4xf32>
  return
}

// -----

// C5
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{has no attribute 'grups'}}
  %y = mpi.allreduce sum %x {grups = [[0, 1]]} : tensor<4xf32>
  return
}

// -----

// C5
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{has no attribute 'tag'}}
  %y = mpi.sendrecv %x to %p from %p {tag = 1} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

// C6
func.func @f() {
  // expected-error @+1 {{expects 'comm' to be non-empty UTF-8 with no NUL, got 1}}
  mpi.barrier {comm = 1}
  return
}

// -----

// C7
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'any_tag' to be bare, true or false}}
  %y = mpi.recv from %p {any_tag = 0} : tensor<4xf32>
  return
}

// -----

// C8
func.func @f() {
  // expected-error @+1 {{expects 1 operands and 1 results, got 0 and 0}}
  "mpi.allreduce"() {reduction = "sum"} : () -> ()
  return
}

// -----

// C8
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{expects 2 operands and 2 results, got 2 and 1}}
  %y = mpi.allgather %x, %x : tensor<4xf32>, tensor<4xf32> -> tensor<8xf32>
  return
}

// -----

// C8
func.func @f(%p: tensor<i32>) {
  // expected-error @+1 {{expects 1 operands and 2 results, got 1 and 3}}
  %y:3 = mpi.recv from %p : tensor<4xf32>, tensor<2xi32>, tensor<2xi32>
  return
}

// -----

// C9
func.func @f() {
  // expected-error @+1 {{expects 'tensor<i32>' for a rank or a size, got 'tensor<i64>'}}
  %r = mpi.comm_rank : tensor<i64>
  return
}

// -----

// C9
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'tensor<i32>' for a rank or a size, got 'tensor<4xf32>'}}
  "mpi.send"(%x, %x) : (tensor<4xf32>, tensor<4xf32>) -> ()
  return
}

// -----

// C10
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{has the unknown reduction 'mean'; expected one of sum, prod, min, max, and, or, xor}}
  %y = mpi.allreduce mean %x : tensor<4xf32>
  return
}

// -----

// C10
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{requires attribute 'reduction'}}
  %y = "mpi.scan"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C11
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot reduce f32 with 'xor'}}
  %y = mpi.allreduce xor %x : tensor<4xf32>
  return
}

// -----

// C11
func.func @f(%x: tensor<4xf8E5M2>) {
  // expected-error @+1 {{cannot reduce f8E5M2 with 'sum'}}
  %y = mpi.allreduce sum %x : tensor<4xf8E5M2>
  return
}

// -----

// C12
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{expects its results to have its operands' types}}
  %y = "mpi.allreduce"(%x) {reduction = "sum"} : (tensor<4xf32>) -> tensor<2xf32>
  return
}

// -----

// C13
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'tag' to be an integer from 0 to 2147483647, got -1}}
  mpi.send %x to %p {tag = -1} : tensor<4xf32>
  return
}

// -----

// C13
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'root' to be an integer}}
  %y = mpi.bcast %x {root = "0"} : tensor<4xf32>
  return
}

// -----

// C13
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{expects 'root' to be an integer from 0 to 2147483647, got "0"}}
  %y = "mpi.bcast"(%x) <{root = "0"}> : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C14
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{has axis 1, which 'tensor<4xf32>' lacks}}
  %y = mpi.allgather %x {axis = 1} : tensor<4xf32> -> tensor<8xf32>
  return
}

// -----

// C15
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{cannot take 'tensor<4xf32>' to 'tensor<6xf32>' on any number of ranks}}
  %y = mpi.allgather %x : tensor<4xf32> -> tensor<6xf32>
  return
}

// -----

// C15
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{cannot take 'tensor<4xf32>' to 'tensor<2xi32>' on any number of ranks}}
  %y = mpi.scatter %x : tensor<4xf32> -> tensor<2xi32>
  return
}

// -----

// C16
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'groups' to be lists that hold each rank from 0 up once}}
  mpi.barrier {groups = [[0, 1], [1]]}
  return
}

// -----

// C17
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{can have 'groups' or 'comm', but not both}}
  mpi.barrier {groups = [[0]], comm = "rows"}
  return
}

// -----

// C18
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{has root 1, but a group of 1 ranks}}
  %y = mpi.bcast %x {root = 1, groups = [[0, 1], [2]]} : tensor<4xf32>
  return
}

// -----

// C19
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{cannot take 'tensor<4xf32>' to 'tensor<4xf32>' in a group of 3 ranks}}
  %y = mpi.alltoall %x {groups = [[0, 1, 2]]} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

// C20
func.func @hints() {
  // expected-error @below {{expects 'hints' to be a dictionary of strings, integers and flags}}
  mpi.barrier {hints = {nested = [1]}}
  return
}

// -----

// C21
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{needs 'from' and a source, or the attribute 'any_source'}}
  %y = mpi.recv : tensor<4xf32>
  return
}

// -----

// C22
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{can receive with a tag or with 'any_tag', but not both}}
  %y = mpi.recv from %p {tag = 1, any_tag} : tensor<4xf32>
  return
}

// -----

// C23
func.func @f(%p: tensor<i32>) {
  // expected-error @+1 {{expects 'tensor<2xi32>' for the status, got 'tensor<2xi64>'}}
  %y, %status = mpi.recv from %p : tensor<4xf32>, tensor<2xi64>
  return
}

// -----

// C23
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'tensor<2xi32>' for the status, got 'tensor<i32>'}}
  %y, %status = mpi.sendrecv %x to %p from %p : tensor<4xf32> -> tensor<4xf32>, tensor<i32>
  return
}

// -----

// C35
func.func @f(%x: tensor<4xf32>, %peers: tensor<2xi32>) {
  // expected-error @+1 {{expects 'tensor<1xi32>' for the peers of 1 messages, got 'tensor<2xi32>'}}
  %y = "mpi.exchange"(%x, %x, %peers, %peers) : (tensor<4xf32>, tensor<4xf32>, tensor<2xi32>, tensor<2xi32>) -> tensor<4xf32>
  return
}

// -----

// C8
func.func @f(%x: tensor<4xf32>, %peers: tensor<1xi32>) {
  // expected-error @+1 {{expects 3 operands and 1 results, got 2 and 1}}
  %y = "mpi.exchange"(%x, %peers) : (tensor<4xf32>, tensor<1xi32>) -> tensor<4xf32>
  return
}

// -----

// C36
func.func @f(%x: tensor<4xf32>, %peers: tensor<2xi32>) {
  // expected-error @+1 {{expects 'send_tags' to list 2 integers from 0 to 2147483647, got [1]}}
  mpi.exchange %x, %x to %peers {send_tags = [1]} : tensor<4xf32>, tensor<4xf32>
  return
}

// -----

// C36
func.func @f(%x: tensor<4xf32>, %peers: tensor<1xi32>) {
  // expected-error @+1 {{expects 'recv_tags' to list 1 integers from -1 to 2147483647, got [-2]}}
  %y = mpi.exchange %x to %peers from %peers {recv_tags = [-2]} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

// C8
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expected 1 or more operands, but found 0}}
  "mpi.wait"() : () -> ()
  return
}

// -----

// C8
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 1 operands and 1 results, got 1 and 0}}
  mpi.wait %p {status}
  return
}

// -----

// C8
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 2 operands and 1 results, got 1 and 1}}
  %r = "mpi.isend"(%p) : (tensor<i32>) -> tensor<i32>
  return
}

// -----

// C9
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'tensor<i32>' for a rank or a size, got 'tensor<4xf32>'}}
  %y = "mpi.bcast"(%x, %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C15
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{cannot take 'tensor<4xf32>' to 'tensor<12xf32>' on 2 ranks, which an earlier tensor needs}}
  %y:2 = mpi.allgather %x, %x : tensor<4xf32>, tensor<4xf32> -> tensor<8xf32>, tensor<12xf32>
  return
}

// -----

// C21
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{needs 'from' and a source, or the attribute 'any_source'}}
  %r = mpi.irecv {tag = 1}
  return
}

// -----

// C23
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'tensor<2xi32>' for the status, got 'tensor<4xf32>'}}
  %y = mpi.wait %p {status} : tensor<4xf32>
  return
}

// -----

// C37
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{can have a root as an operand or as an attribute, but not both}}
  %y = mpi.bcast %x root %p {root = 0} : tensor<4xf32>
  return
}

// -----

// C38
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'counts' to list an integer for each rank, got []}}
  %y = mpi.allgather %x {counts = []} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

// C38
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'counts' to list an integer for each rank, got 4}}
  %y = mpi.scatter %x {counts = 4} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

// C38
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{needs both 'split_counts' and 'concat_counts', or neither}}
  %y = mpi.alltoall %x {split_counts = [3, 1]} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

// C39
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{has the counts [4, -1], but a count cannot be negative}}
  %y = mpi.allgather %x {counts = [4, -1]} : tensor<4xf32> -> tensor<3xf32>
  return
}

// -----

// C39
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{has the counts [3, 2], which add up to 5, but axis 0 of its operand has length 4}}
  %y = mpi.reduce_scatter sum %x {counts = [3, 2]} : tensor<4xf32> -> tensor<3xf32>
  return
}

// -----

// C39
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{has the counts [5, 2], but axis 0 of its operand has length 4, which is neither any rank's count nor the largest}}
  %y = mpi.gather %x {counts = [5, 2]} : tensor<4xf32> -> tensor<7xf32>
  return
}

// -----

// C39
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{has the counts [4, 1], but the communicator has 3 ranks}}
  %y = mpi.allgather %x {counts = [4, 1], groups = [[0, 1, 2]]} : tensor<4xf32> -> tensor<5xf32>
  return
}

// -----

// C39
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{has the split_counts [3, 1], but the communicator has 3 ranks}}
  %y = mpi.alltoall %x {split_counts = [3, 1], concat_counts = [1, 1, 2]} : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

// C39
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{cannot take 'tensor<4xf32>' to 'tensor<5xi32>', whose element type differs}}
  %y = mpi.allgather %x {counts = [4, 1]} : tensor<4xf32> -> tensor<5xi32>
  return
}

// -----

// C40
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'tensor<i32>' for a request, got 'tensor<4xf32>'}}
  "mpi.wait"(%x) : (tensor<4xf32>) -> ()
  return
}

// -----

// C40
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'tensor<i32>' for a request, got 'tensor<i64>'}}
  %r = "mpi.irecv"(%p) : (tensor<i32>) -> tensor<i64>
  return
}

// -----

// C41
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects 'tensors' to be an integer from 1 to 65536, got 0}}
  %r = mpi.irecv from %p {tensors = 0}
  return
}

// -----

// C42
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{can have a 'reduction' or a reducer, but not both}}
  %y = mpi.allreduce sum %x : tensor<4xf32> reducer(%a: tensor<f32>, %b: tensor<f32>) {
    stablehlo.return %a : tensor<f32>
  }
  return
}

// -----

// C42
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{can have a 'plan' or a reducer, but not both}}
  %y = mpi.allreduce %x {plan = "ring"} : tensor<4xf32> reducer(%a: tensor<f32>, %b: tensor<f32>) {
    stablehlo.return %a : tensor<f32>
  }
  return
}

// -----

// C42
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{can have only one reducer}}
  %y = "mpi.scan"(%x) ({}, {}) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C43
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects its reducer to be one block that ends in 'stablehlo.return'}}
  %y = "mpi.scan"(%x) ({}) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C43
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects its reducer to take (tensor<f32>, tensor<f32>) or (tensor<4xf32>, tensor<4xf32>), got (tensor<f32>)}}
  %y = mpi.scan %x : tensor<4xf32> reducer(%a: tensor<f32>) {
    stablehlo.return %a : tensor<f32>
  }
  return
}

// -----

// C43
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects its reducer to return (tensor<f32>), got (tensor<i32>)}}
  %y = mpi.reduce %x : tensor<4xf32> reducer(%a: tensor<f32>, %b: tensor<f32>) {
    stablehlo.return %p : tensor<i32>
  }
  return
}

// -----

// C43
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expects tensors of one shape for a reducer of scalars, got (tensor<4xf32>, tensor<i32>)}}
  %y:2 = mpi.allreduce %x, %p : tensor<4xf32>, tensor<i32> reducer(%a: tensor<f32>, %i: tensor<i32>, %b: tensor<f32>, %j: tensor<i32>) {
    stablehlo.return %a, %i : tensor<f32>, tensor<i32>
  }
  return
}

// -----

// Syntax
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{takes no reducer; name a reduction, such as 'sum'}}
  %r = mpi.iallreduce %x : tensor<4xf32> reducer(%a: tensor<f32>, %b: tensor<f32>) {
    stablehlo.return %a : tensor<f32>
  }
  return
}

// -----

// Syntax
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expected a reduction, such as 'sum'}}
  %y = mpi.scan %x : tensor<4xf32>
  return
}

// -----

// Syntax
func.func @f(%x: tensor<4xf32>, %p: tensor<i32>) {
  // expected-error @+1 {{expected 'to' and a destination}}
  mpi.send %x : tensor<4xf32>
  return
}
