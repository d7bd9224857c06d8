// Programs with requests that lowering must take, and must leave in their order.

// RUN: hlolink-opt %s --split-input-file --hlolink-lower | FileCheck %s

// CHECK-LABEL: @nothing_is_merged_across_them
// CHECK: %[[A:.*]]:2 = stablehlo.custom_call @hlolink_cpu_allreduce(
// CHECK: %[[B:.*]]:2 = stablehlo.custom_call @hlolink_cpu_iallreduce(%arg0, %[[A]]#1)
// CHECK: %[[C:.*]]:2 = stablehlo.custom_call @hlolink_cpu_allreduce(%arg0, %[[B]]#1)
// CHECK: %[[D:.*]] = stablehlo.custom_call @hlolink_cpu_send(%arg0, %arg1, %[[C]]#1)
// CHECK: %[[E:.*]]:2 = stablehlo.custom_call @hlolink_cpu_wait(%[[B]]#0, %arg2, %[[D]])
// CHECK: stablehlo.custom_call @hlolink_cpu_send(%arg0, %arg1, %[[E]]#1)
func.func @nothing_is_merged_across_them(%x: tensor<f32>, %peer: tensor<i32>, %interior: tensor<8xf32>) {
  %a = mpi.allreduce sum %x : tensor<f32>
  %request = mpi.iallreduce sum %x : tensor<f32>
  %c = mpi.allreduce sum %x : tensor<f32>
  mpi.send %x to %peer : tensor<f32>
  %e = mpi.wait %request overlapping(%interior : tensor<8xf32>) : tensor<f32>
  mpi.send %x to %peer : tensor<f32>
  return
}

// -----

// CHECK-LABEL: @any_source_stops_batching
// CHECK-NOT: exchange
// CHECK: return
func.func @any_source_stops_batching(%x: tensor<f32>, %peer: tensor<i32>) -> tensor<i32> {
  mpi.send %x to %peer : tensor<f32>
  mpi.send %x to %peer : tensor<f32>
  %request = mpi.irecv {any_source}
  return %request : tensor<i32>
}

// -----

// CHECK-LABEL: @one_wait_in_each_branch
// CHECK-COUNT-2: @hlolink_cpu_wait
func.func @one_wait_in_each_branch(%peer: tensor<i32>, %c: tensor<i1>) {
  %request = mpi.irecv from %peer
  "stablehlo.if"(%c) ({
    %y = mpi.wait %request : tensor<f32>
    stablehlo.return
  }, {
    %y = mpi.wait %request : tensor<2xf32>
    stablehlo.return
  }) : (tensor<i1>) -> ()
  return
}

// -----

// CHECK-LABEL: @steered
func.func private @finish(%request: tensor<i32>, %is_send: tensor<i1>) {
  "stablehlo.if"(%is_send) ({
    mpi.wait %request
    stablehlo.return
  }, {
    %y = mpi.wait %request : tensor<f32>
    stablehlo.return
  }) : (tensor<i1>) -> ()
  return
}
func.func @steered(%peer: tensor<i32>, %is_send: tensor<i1>) {
  %request = mpi.irecv from %peer
  func.call @finish(%request, %is_send) : (tensor<i32>, tensor<i1>) -> ()
  return
}

// -----

// CHECK-LABEL: @kept_in_a_tensor
func.func @kept_in_a_tensor(%peer: tensor<i32>) -> tensor<1xi32> {
  %request = mpi.irecv from %peer
  %list = stablehlo.reshape %request : (tensor<i32>) -> tensor<1xi32>
  return %list : tensor<1xi32>
}
