/// Merges neighbouring `mpi.send`, `mpi.recv` and `mpi.sendrecv` ops of one block and one communicator into an
/// `mpi.exchange`, if none needs another's result. The peers' programs need not be batched alike. Only cheap pure
/// ops may stand between the messages, so not a loop, a call, a kernel or a matrix product.
///
/// A batch starts all its sends at once. A send stays behind a receive that may be a signal: an `mpi.recv`, or an
/// `mpi.sendrecv` whose result is unused or empty. An op with a status is left alone, and so is a whole module that
/// has `any_source`. No message moves past an op that gives a request or waits for one. Errors name the position
/// of a batch's first message.
///
/// The pass sees only one module. If ranks run different ones, and a receive from any source in one relies on a
/// `sendrecv` in another to hold a later send back, lower with `fuse=false` or run with `--no-fuse`.

// RUN: hlolink-opt %s --split-input-file --mpi-batch-messages | FileCheck %s

// CHECK: %[[UP:.*]] = stablehlo.reshape %arg2
// CHECK: %[[DOWN:.*]] = stablehlo.reshape %arg3
// CHECK: %[[TO:.*]] = stablehlo.concatenate %[[UP]], %[[DOWN]]
// CHECK: %[[FROM:.*]] = stablehlo.concatenate
// CHECK: %[[BOTH:.*]]:2 = mpi.exchange %arg0, %arg1 to %[[TO]] from %[[FROM]] :
// CHECK: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @main(%first: tensor<4xf32>, %last: tensor<4xf32>, %up: tensor<i32>, %down: tensor<i32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %below = mpi.sendrecv %first to %up from %down : tensor<4xf32> -> tensor<4xf32>
  %above = mpi.sendrecv %last to %down from %up : tensor<4xf32> -> tensor<4xf32>
  return %below, %above : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK-LABEL: @tags_and_users
// CHECK: %[[GOT:.*]]:2 = mpi.exchange %arg0, %arg0 to {{.*}} {comm = "rows", recv_tags = [-1, 4], send_tags = [3, 0]}
// CHECK: %[[USE:.*]] = stablehlo.negate %[[GOT]]#0
// CHECK: return %[[USE]], %[[GOT]]#1
func.func @tags_and_users(%x: tensor<f32>, %peer: tensor<i32>) -> (tensor<f32>, tensor<2xf32>) {
  mpi.send %x to %peer {comm = "rows", tag = 3} : tensor<f32>
  %a = mpi.sendrecv %x to %peer from %peer {any_tag, comm = "rows"} : tensor<f32> -> tensor<f32>
  %use = stablehlo.negate %a : tensor<f32>
  %b = mpi.recv from %peer {comm = "rows", tag = 4} : tensor<2xf32>
  return %use, %b : tensor<f32>, tensor<2xf32>
}

// CHECK-LABEL: @only_sends
// CHECK: mpi.exchange %arg0, %arg0 to %{{[0-9]+}} : tensor<f32>, tensor<f32>{{$}}
func.func @only_sends(%x: tensor<f32>, %peer: tensor<i32>) {
  mpi.send %x to %peer : tensor<f32>
  mpi.send %x to %peer : tensor<f32>
  return
}

// -----

kernel.extern @k

// CHECK-LABEL: @kept_apart
// CHECK-NOT: mpi.exchange
func.func @kept_apart(%x: tensor<2xf32>, %peer: tensor<i32>) -> (tensor<2xf32>, tensor<2xf32>, tensor<0xf32>) {
  %signal = mpi.recv from %peer : tensor<2xf32>
  %unused = mpi.sendrecv %x to %peer from %peer : tensor<2xf32> -> tensor<2xf32>
  %empty = mpi.sendrecv %x to %peer from %peer : tensor<2xf32> -> tensor<0xf32>
  %0 = mpi.sendrecv %x to %peer from %peer : tensor<2xf32> -> tensor<2xf32>
  %needs = stablehlo.negate %0 : tensor<2xf32>
  mpi.send %needs to %peer : tensor<2xf32>
  mpi.send %x to %peer {comm = "rows"} : tensor<2xf32>
  mpi.send %x to %peer : tensor<2xf32>
  %costly = stablehlo.dot %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<f32>
  mpi.send %x to %peer : tensor<2xf32>
  kernel.call @k() {side_effect} : () -> ()
  mpi.send %x to %peer : tensor<2xf32>
  mpi.barrier
  mpi.send %x to %peer : tensor<2xf32>
  %1, %status = mpi.recv from %peer : tensor<2xf32>, tensor<2xi32>
  return %signal, %1, %empty : tensor<2xf32>, tensor<2xf32>, tensor<0xf32>
}

// -----

// CHECK-LABEL: @with_any_source
// CHECK-NOT: mpi.exchange
func.func @with_any_source(%x: tensor<f32>, %peer: tensor<i32>) {
  mpi.send %x to %peer : tensor<f32>
  mpi.send %x to %peer : tensor<f32>
  return
}
func.func @elsewhere() {
  %0 = mpi.recv {any_source} : tensor<f32>
  return
}
