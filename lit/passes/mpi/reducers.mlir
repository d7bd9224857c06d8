/// Replaces each op that has a reducer by a scan, which is a `stablehlo.while` of messages. On n ranks it has
/// ceil(log2 n) rounds, and in each a rank sends its tensors whole. The last rank then holds the reduction of all.
/// It broadcasts that for an `allreduce`, scatters it for a `reduce_scatter`, and sends it to the root for a `reduce`.
/// A named reduction moves less data, so prefer one where it serves.
///
/// The messages have the tag of [a permutation](#--stablehlo-collectives-to-mpi), so no receive of the program's takes
/// them. A reducer of scalars becomes a `stablehlo.map`, in which XLA allows no value from outside but a constant.

// RUN: hlolink-opt %s --split-input-file --verify-diagnostics --mpi-expand-reducers | FileCheck %s

// CHECK: %[[SIZE:.*]] = mpi.comm_size
// CHECK: %[[SCAN:.*]]:2 = stablehlo.while(%{{.*}}, %[[OWN:.*]] = %arg0)
// CHECK: %[[LOWER:.*]] = mpi.exchange %[[OWN]] {{.*}} {recv_tags = array<i64: 2147483647>, send_tags = array<i64: 2147483647>}
// CHECK: stablehlo.dot %[[LOWER]], %[[OWN]]
// CHECK: %[[LAST:.*]] = stablehlo.subtract %[[SIZE]]
// CHECK: mpi.bcast %[[SCAN]]#1 root %[[LAST]]
!matrix = tensor<2x2xf32>
func.func @main(%x: !matrix) -> !matrix {
  %y = mpi.allreduce %x : !matrix reducer(%a: !matrix, %b: !matrix) {
    %c = stablehlo.dot %a, %b : (!matrix, !matrix) -> !matrix
    stablehlo.return %c : !matrix
  }
  return %y : !matrix
}

// -----

// CHECK-LABEL: @keeps_the_communicator_and_the_counts
// CHECK: mpi.comm_rank {comm = "rows"}
// CHECK: mpi.comm_size {comm = "rows"}
// CHECK: mpi.exchange {{.*}} {comm = "rows",
// CHECK: "stablehlo.map"
// CHECK: mpi.scatter {{.*}} {axis = 1 : i64, comm = "rows", counts = [2, 1]}
func.func @keeps_the_communicator_and_the_counts(%x: tensor<4x3xf32>) {
  %y = mpi.reduce_scatter %x {axis = 1, comm = "rows", counts = [2, 1]} : tensor<4x3xf32> -> tensor<4x2xf32>
      reducer(%a: tensor<f32>, %b: tensor<f32>) {
    stablehlo.return %b : tensor<f32>
  }
  return
}

// -----

func.func private @talk(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{'mpi.bcast' op cannot run in the reducer of 'mpi.scan', which must only compute}}
  %y = mpi.bcast %x : tensor<f32>
  return %y : tensor<f32>
}
func.func @f(%x: tensor<f32>) {
  %y = mpi.scan %x : tensor<f32> reducer(%a: tensor<f32>, %b: tensor<f32>) {
    %c = func.call @talk(%a) : (tensor<f32>) -> tensor<f32>
    stablehlo.return %c : tensor<f32>
  }
  return
}
