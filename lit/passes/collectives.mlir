/// Rewrites StableHLO's ops that talk to other devices into `mpi` ops. A rank is a process's flattened id,
/// `replica * partitions + partition`. `mhlo.num_replicas` and `mhlo.num_partitions` give the grid; without them it
/// has one axis, as long as the ops' ids need.
///
/// | Op | Becomes |
/// | --- | --- |
/// | `all_reduce`, `reduce_scatter`, `collective_reduce` | `mpi.allreduce`, `mpi.reduce_scatter`, `mpi.reduce`. A reducer that is one `add`, `multiply`, `minimum`, `maximum`, `and`, `or` or `xor` becomes a named reduction, and any other is kept. One that takes two values for each operand reduces them together, as an argmax must. |
/// | `all_gather`, `all_to_all` | `mpi.allgather`, `mpi.alltoall` |
/// | `collective_broadcast` | `mpi.bcast`. Here and in `collective_reduce`, a dynamic root becomes the root operand. |
/// | `collective_permute` | An `mpi.sendrecv` whose tags are both 2147483647. Such a call pairs only with another like it, so a receive with any tag leaves its messages alone. |
/// | `send` and `recv` between devices | An `mpi.isend` that is waited for at the end of its block, and an `mpi.recv`. Channel c has the tag 2147483646 - c. A rank that no pair sends to gets zeros. |
/// | The custom call `ragged_all_to_all` | An `mpi.allgather` of every rank's whole operand, and two `mpi.alltoall` of the offsets. Its memory and time grow with the number of ranks. |
/// | `replica_id`, `partition_id` | `mpi.comm_rank` |
///
/// Any other op that talks to devices, such as `cross-replica-sum` or a collective of `mhlo`, is an error.
///
/// A `main` that is one fully manual `shard_map` becomes the program of one rank, which takes and returns that
/// device's shards. Any other sharding is an error, and [`hlolink run`](exports.md) has XLA partition such a module first.
/// Lowering runs this pass only with `collectives=true`, and `hlolink run` with `--collectives` or `--global`.

// RUN: hlolink-opt %s --split-input-file --verify-diagnostics --stablehlo-collectives-to-mpi | FileCheck %s

// CHECK-LABEL: func.func @main(%arg0: tensor<2xf32>) -> tensor<4xf32>
// CHECK-NEXT{LITERAL}: mpi.allgather %arg0 {axis = 0 : i64, groups = [[0, 2], [1, 3]]}
module attributes {mhlo.num_partitions = 4 : i32} {
  sdy.mesh @mesh = <["x"=2, "y"=2]>
  func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    %y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[<@mesh, [{}]>]
        manual_axes={"x", "y"} (%shard: tensor<2xf32>) {
      %all = "stablehlo.all_gather"(%shard) {all_gather_dim = 0, use_global_device_ids,
          replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">]>,
          channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>} : (tensor<2xf32>) -> tensor<4xf32>
      sdy.return %all : tensor<4xf32>
    } : (tensor<4xf32>) -> tensor<4xf32>
    return %y : tensor<4xf32>
  }
}

// -----

// Each way of reading ids, on two replicas of two partitions.
// CHECK-LABEL: func.func @modes
// CHECK{LITERAL}: groups = [[2, 0], [3, 1]]
// CHECK{LITERAL}: groups = [[2, 0, 3, 1]]
// CHECK{LITERAL}: groups = [[1, 0], [3, 2]]
// CHECK{LITERAL}: groups = [[0, 2], [1, 3]]
#channel = #stablehlo.channel_handle<handle = 1, type = 0>
module attributes {mhlo.num_partitions = 2 : i32, mhlo.num_replicas = 2 : i32} {
  func.func @modes(%x: tensor<2xf32>) {
    %a = "stablehlo.all_gather"(%x) {all_gather_dim = 0, replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<4xf32>
    %b = "stablehlo.all_gather"(%x) {all_gather_dim = 0, replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>, channel_handle = #channel} : (tensor<2xf32>) -> tensor<8xf32>
    %c = "stablehlo.all_to_all"(%x) {split_dimension = 0, concat_dimension = 0, split_count = 2, replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>, channel_handle = #channel} : (tensor<2xf32>) -> tensor<2xf32>
    %d = "stablehlo.all_gather"(%x) {all_gather_dim = 0, replica_groups = dense<> : tensor<0x0xi64>} : (tensor<2xf32>) -> tensor<4xf32>
    return
  }
}

// -----

// Part of an axis, a mesh's own order of devices, and a mesh that is spelled in place.
// CHECK-LABEL: func.func @axes
// CHECK{LITERAL}: groups = [[7, 3, 6, 2], [5, 1, 4, 0]]
// CHECK{LITERAL}: groups = [[0, 1], [2, 3], [4, 5], [6, 7]]
sdy.mesh @"a mesh" = <["x"=4, "y"=2], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]>
func.func @axes(%x: tensor<2xf32>) {
  %a = "stablehlo.all_gather"(%x) {all_gather_dim = 0, use_global_device_ids, replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @"a mesh",
      axes = [#stablehlo.axis_ref<name = "y">, #stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>]>} : (tensor<2xf32>) -> tensor<8xf32>
  %b = "stablehlo.all_gather"(%x) {all_gather_dim = 0, use_global_device_ids, replica_groups = #stablehlo.replica_group_mesh_axes<
      mesh = #stablehlo.mesh<axes = [#stablehlo.mesh_axis<name = "a", size = 4>, #stablehlo.mesh_axis<name = "b", size = 2>]>,
      axes = [#stablehlo.axis_ref<name = "b">]>} : (tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

// CHECK-LABEL: func.func @other_reducer
// CHECK: mpi.allreduce %arg0 {groups = {{.*}} : tensor<2xf32> reducer (
// CHECK-NEXT: stablehlo.subtract
// CHECK: mpi.allreduce %arg0 {groups = {{.*}} : tensor<2xf32> reducer (
// CHECK-NEXT: stablehlo.subtract
func.func @other_reducer(%x: tensor<2xf32>) {
  %y:2 = "stablehlo.all_reduce"(%x, %x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.subtract %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2xf32>, tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>)
  return
}

// -----

// CHECK-LABEL: func.func @messages
// CHECK: %[[SENT:.*]] = mpi.isend %arg0 to {{.*}} tag = 2147483643 : i64}
// CHECK: mpi.recv from {{.*}} tag = 2147483643 : i64}
// CHECK: "stablehlo.send"
// CHECK-NEXT: mpi.wait %[[SENT]]
#channel = #stablehlo.channel_handle<handle = 3, type = 1>
#ring = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>
!t = !stablehlo.token
func.func @messages(%x: tensor<2xf32>, %t: !t) {
  %u = "stablehlo.send"(%x, %t) {channel_handle = #channel, source_target_pairs = #ring} : (tensor<2xf32>, !t) -> !t
  %y, %v = "stablehlo.recv"(%u) {channel_handle = #channel, source_target_pairs = #ring} : (!t) -> (tensor<2xf32>, !t)
  %w = "stablehlo.send"(%y, %v) {channel_handle = #channel, is_host_transfer = true} : (tensor<2xf32>, !t) -> !t
  return
}

// -----

func.func @no_pairs(%x: tensor<2xf32>, %t: !stablehlo.token) {
  // expected-error @below {{lacks 'source_target_pairs', so its peers are unknown}}
  %u = "stablehlo.send"(%x, %t) : (tensor<2xf32>, !stablehlo.token) -> !stablehlo.token
  return
}

// -----

func.func @too_few_roots(%x: tensor<2xf32>, %roots: tensor<1xi32>) {
  // expected-error @below {{must have an operand for each result, and then 'tensor<2xi32>' for the roots}}
  %y:2 = "stablehlo.collective_broadcast"(%x, %x, %roots) {has_dynamic_root = true}
      : (tensor<2xf32>, tensor<2xf32>, tensor<1xi32>) -> (tensor<2xf32>, tensor<2xf32>)
  return
}

// -----

func.func @ragged_lists(%x: tensor<2xf32>, %n: tensor<3xi32>) {
  // expected-error @below {{must have four lists of one length, which 2 divides}}
  %y = stablehlo.custom_call @ragged_all_to_all(%x, %x, %n, %n, %n, %n) {backend_config = {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}}
      : (tensor<2xf32>, tensor<2xf32>, tensor<3xi32>, tensor<3xi32>, tensor<3xi32>, tensor<3xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @left_behind(%x: tensor<2xf32>) {
  // expected-error @below {{'mhlo.all_gather' op has no mapping to MPI}}
  %y = "mhlo.all_gather"(%x) : (tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @within_a_reducer(%x: tensor<ui32>) {
  %y = "stablehlo.all_reduce"(%x) ({
  ^bb0(%a: tensor<ui32>, %b: tensor<ui32>):
    // expected-error @below {{has no mapping to MPI within a reducer}}
    %id = stablehlo.replica_id : tensor<ui32>
    stablehlo.return %id : tensor<ui32>
  }) : (tensor<ui32>) -> tensor<ui32>
  return
}

// -----

func.func @twice(%x: tensor<2xf32>) {
  // expected-error @below {{no source and no target comes twice}}
  %y = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1], [2, 1]]> : tensor<2x2xi64>} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @too_high(%x: tensor<2xf32>) {
    // expected-error @below {{names the id 2, but there are 2}}
    %y = "stablehlo.collective_broadcast"(%x) {replica_groups = dense<[[0, 2]]> : tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<2xf32>
    return
  }
}
