/// Puts all communication, and every `side_effect` kernel, on one chain of tokens. XLA orders calls only by
/// data flow, so this is what keeps them in source order.
///
/// - A `while` carries the token, and each branch of an `if` or `case` returns it.
/// - A `while` condition cannot return a token. One that communicates is evaluated before the loop and at
///   the end of the body, and its value is carried.
/// - A private function takes and returns the token. A public one keeps its signature, and its callers in
///   the module get a private clone.
/// - Calls that are already lowered join the chain, and stay after whatever their token came from.
/// - Communication in any other region, or in a function that is not reached by `func.call`, is an error.

// RUN: hlolink-opt %s --split-input-file --mpi-thread-tokens | FileCheck %s

// Threading twice is threading once, before lowering and after.
// RUN: hlolink-opt %s --split-input-file --mpi-thread-tokens -o %t.once
// RUN: hlolink-opt %t.once --split-input-file --mpi-thread-tokens | diff %t.once -
// RUN: hlolink-opt %s --split-input-file --hlolink-lower -o %t.lowered
// RUN: hlolink-opt %t.lowered --split-input-file --hlolink-lower | diff %t.lowered -

// CHECK-LABEL: func.func @main(%arg0: tensor<f32>) -> tensor<f32>
// CHECK: %[[START:.*]] = stablehlo.create_token
// CHECK: %[[FIRST:.*]]:2 = mpi.allreduce sum %arg0 after %[[START]]
// CHECK: mpi.allreduce max %arg0 after %[[FIRST]]#1
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %a = mpi.allreduce sum %x : tensor<f32>
  %b = mpi.allreduce max %x : tensor<f32>
  return %b : tensor<f32>
}

// -----

// CHECK-LABEL: @only_side_effects_join
// CHECK: kernel.call @k() : () -> tensor<f32>
// CHECK: mpi.comm_rank : tensor<i32>
// CHECK: %[[LOGGED:.*]] = kernel.call @k(%{{.*}}) {side_effect} : (!stablehlo.token) -> !stablehlo.token
// CHECK: mpi.allreduce sum %0 after %[[LOGGED]]
kernel.extern @k
func.func @only_side_effects_join() {
  %x = kernel.call @k() : () -> tensor<f32>
  %r = mpi.comm_rank : tensor<i32>
  kernel.call @k() {side_effect} : () -> ()
  %y = mpi.allreduce sum %x : tensor<f32>
  return
}

// -----

// CHECK-LABEL: @while_body
// CHECK: %[[LOOP:.*]]:2 = stablehlo.while(%{{.*}} = %arg0, %[[CARRIED:.*]] = %{{.*}}) : tensor<f32>, !stablehlo.token
// CHECK: %[[INNER:.*]]:2 = mpi.allreduce sum %{{.*}} after %[[CARRIED]]
// CHECK: stablehlo.return %[[INNER]]#0, %[[INNER]]#1
// CHECK: mpi.allreduce max %arg0 after %[[LOOP]]#1
func.func @while_body(%x: tensor<f32>, %p: tensor<i1>) {
  %r = stablehlo.while(%a = %x) : tensor<f32>
  cond {
    stablehlo.return %p : tensor<i1>
  } do {
    %y = mpi.allreduce sum %a : tensor<f32>
    stablehlo.return %y : tensor<f32>
  }
  %z = mpi.allreduce max %x : tensor<f32>
  return
}

// -----

// CHECK-LABEL: @while_condition_is_rotated
// CHECK: %[[BEFORE:.*]]:2 = mpi.allreduce or %arg0
// CHECK: stablehlo.while(%[[STATE:.*]] = %arg0, %[[GO:.*]] = %[[BEFORE]]#0, %[[TOKEN:.*]] = %[[BEFORE]]#1)
// CHECK-NEXT: cond {
// CHECK-NEXT: stablehlo.return %[[GO]]
// CHECK: %[[NEXT:.*]] = stablehlo.not %[[STATE]]
// CHECK: %[[AGAIN:.*]]:2 = mpi.allreduce or %[[NEXT]] after %[[TOKEN]]
// CHECK: stablehlo.return %[[NEXT]], %[[AGAIN]]#0, %[[AGAIN]]#1
func.func @while_condition_is_rotated(%p: tensor<i1>) {
  %r = stablehlo.while(%a = %p) : tensor<i1>
  cond {
    %any = mpi.allreduce or %a : tensor<i1>
    stablehlo.return %any : tensor<i1>
  } do {
    %not = stablehlo.not %a : tensor<i1>
    stablehlo.return %not : tensor<i1>
  }
  return
}

// -----

// CHECK-LABEL: @every_branch_returns_the_token
// CHECK: %[[BEFORE:.*]]:2 = mpi.allreduce min
// CHECK: %[[IF:.*]] = "stablehlo.if"
// CHECK: %[[INSIDE:.*]]:2 = mpi.allreduce sum %arg0 after %[[BEFORE]]#1
// CHECK: stablehlo.return %[[INSIDE]]#1
// CHECK: stablehlo.return %[[BEFORE]]#1
// CHECK: %[[CASE:.*]]:2 = "stablehlo.case"
// CHECK: stablehlo.return %arg0, %[[IF]]
// CHECK: mpi.allreduce prod %arg0 after %[[IF]]
// CHECK: mpi.allreduce max %[[CASE]]#0 after %[[CASE]]#1
func.func @every_branch_returns_the_token(%x: tensor<f32>, %p: tensor<i1>, %i: tensor<i32>) {
  %a = mpi.allreduce min %x : tensor<f32>
  "stablehlo.if"(%p) ({
    %b = mpi.allreduce sum %x : tensor<f32>
    stablehlo.return
  }, {
    stablehlo.return
  }) : (tensor<i1>) -> ()
  %c = "stablehlo.case"(%i) ({
    stablehlo.return %x : tensor<f32>
  }, {
    %d = mpi.allreduce prod %x : tensor<f32>
    stablehlo.return %d : tensor<f32>
  }) : (tensor<i32>) -> tensor<f32>
  %e = mpi.allreduce max %c : tensor<f32>
  return
}

// -----

// CHECK-LABEL: func.func @public(%arg0: tensor<f32> {a.b}) -> tensor<f32>
// CHECK: func.func private @public_ordered(%arg0: tensor<f32> {a.b}, %arg1: !stablehlo.token) -> (tensor<f32>, !stablehlo.token)
// CHECK: func.func private @between(%arg0: tensor<f32>, %arg1: !stablehlo.token) -> !stablehlo.token
// CHECK: call @public_ordered(%arg0, %arg1)
// CHECK: func.func @caller(%arg0: tensor<f32>) {
// CHECK: %[[FIRST:.*]] = call @between(%arg0, %{{.*}})
// CHECK: call @between(%arg0, %[[FIRST]])
func.func @public(%x: tensor<f32> {a.b}) -> tensor<f32> {
  %y = mpi.allreduce sum %x : tensor<f32>
  return %y : tensor<f32>
}
func.func private @between(%x: tensor<f32>) {
  %y = call @public(%x) : (tensor<f32>) -> tensor<f32>
  return
}
func.func @caller(%x: tensor<f32>) {
  call @between(%x) : (tensor<f32>) -> ()
  call @between(%x) : (tensor<f32>) -> ()
  return
}

// -----

// CHECK-LABEL: @lowered_calls_join
// CHECK: %[[FIRST:.*]]:2 = mpi.allreduce sum %arg1 after %arg0
// CHECK-NEXT: %[[OWN:.*]]:2 = stablehlo.custom_call @hlolink_cpu_allreduce(%arg1, %[[FIRST]]#1)
// CHECK: %[[OTHER:.*]] = stablehlo.custom_call @print(%arg0)
// CHECK: %[[BOTH:.*]] = stablehlo.after_all %[[OWN]]#1, %[[OTHER]]
// CHECK: %[[LAST:.*]]:2 = stablehlo.custom_call @hlolink_cpu_allreduce(%arg1, %[[BOTH]])
// CHECK: %[[END:.*]] = stablehlo.after_all %[[LAST]]#1, %[[OTHER]]
// CHECK: return %[[END]]
func.func @lowered_calls_join(%t: !stablehlo.token, %x: tensor<f32>) -> !stablehlo.token {
  %a = mpi.allreduce sum %x : tensor<f32>
  %fresh = stablehlo.create_token : !stablehlo.token
  %b:2 = stablehlo.custom_call @hlolink_cpu_allreduce(%x, %fresh) : (tensor<f32>, !stablehlo.token) -> (tensor<f32>, !stablehlo.token)
  %printed = stablehlo.custom_call @print(%t) : (!stablehlo.token) -> !stablehlo.token
  %c:2 = stablehlo.custom_call @hlolink_cpu_allreduce(%x, %printed) : (tensor<f32>, !stablehlo.token) -> (tensor<f32>, !stablehlo.token)
  return %printed : !stablehlo.token
}
