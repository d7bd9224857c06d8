/// Merges independent allreduces of one block that have the same attributes into one op, where the last of them
/// was. Pure ops that use their results move behind it. An allreduce moves only past ops that are known to be pure,
/// so never past other communication, a side effect, or an op that hlolink does not know. Code that an `if` or a
/// `case` can reach is left alone, as is an op that names a `plan`. See [Fusion](plans.md#fusion) for what it assumes.

// RUN: hlolink-opt %s --split-input-file --mpi-fuse-allreduce=fuse-bytes=64 | FileCheck %s

// CHECK: %[[BOTH:.*]]:2 = mpi.allreduce sum %arg0, %arg1 : tensor<4xf32>, tensor<i32>
// CHECK: %[[USE:.*]] = stablehlo.negate %[[BOTH]]#0
// CHECK: return %[[USE]], %[[BOTH]]#1
func.func @main(%x: tensor<4xf32>, %n: tensor<i32>) -> (tensor<4xf32>, tensor<i32>) {
  %sum = mpi.allreduce sum %x : tensor<4xf32>
  %use = stablehlo.negate %sum : tensor<4xf32>
  %count = mpi.allreduce sum %n : tensor<i32>
  return %use, %count : tensor<4xf32>, tensor<i32>
}

// -----

kernel.extern @k
func.func private @talks() {
  mpi.barrier
  return
}
func.func private @pure() { return }

// CHECK-LABEL: @kept_apart
// CHECK-COUNT-8: = mpi.allreduce {{[a-z]+ %[a-z0-9]+ [:{]}}
// CHECK: :2 = mpi.allreduce sum %arg1, %arg1
// CHECK: = mpi.allreduce sum %arg1 :
func.func @kept_apart(%x: tensor<f32>, %half: tensor<8xf32>) {
  %0 = mpi.allreduce sum %x : tensor<f32>
  %needs = stablehlo.negate %0 : tensor<f32>
  %1 = mpi.allreduce sum %needs : tensor<f32>
  %2 = mpi.allreduce max %x : tensor<f32>
  %3 = mpi.allreduce sum %x : tensor<f32>
  %4 = mpi.allreduce sum %x {comm = "rows"} : tensor<f32>
  %5 = mpi.allreduce sum %x : tensor<f32>
  kernel.call @k() {side_effect} : () -> ()
  %6 = mpi.allreduce sum %x : tensor<f32>
  func.call @talks() : () -> ()
  %7 = mpi.allreduce sum %x : tensor<f32>
  stablehlo.custom_call @print() {has_side_effect = true} : () -> ()
  %8 = mpi.allreduce sum %half : tensor<8xf32>
  func.call @pure() : () -> ()
  %9 = mpi.allreduce sum %half : tensor<8xf32>
  %over_the_limit = mpi.allreduce sum %half : tensor<8xf32>
  return
}

// -----

// CHECK-LABEL: @in_a_branch
// CHECK-COUNT-4: = mpi.allreduce sum %arg0 :
func.func private @in_a_branch(%x: tensor<f32>) {
  %0 = mpi.allreduce sum %x : tensor<f32>
  %1 = mpi.allreduce sum %x : tensor<f32>
  return
}
func.func @branches(%x: tensor<f32>, %which: tensor<i32>) {
  "stablehlo.case"(%which) ({
    %0 = mpi.allreduce sum %x : tensor<f32>
    %1 = mpi.allreduce sum %x : tensor<f32>
    func.call @in_a_branch(%x) : (tensor<f32>) -> ()
    stablehlo.return
  }) : (tensor<i32>) -> ()
  return
}
