// An allreduce moves only past ops that are known to be pure.

// RUN: hlolink-opt %s --mpi-fuse-allreduce | FileCheck %s

!t = tensor<f32>

// CHECK-LABEL: @past_known_ops
// CHECK: :2 = mpi.allreduce
func.func @past_known_ops(%x: !t) {
  %0 = mpi.allreduce sum %x : !t
  %a = stablehlo.sine %x : !t
  %b = chlo.erf %x : !t -> !t
  %c = stablehlo.custom_call @solve(%x) {called_computations = [@only_computes]} : (!t) -> !t
  %1 = mpi.allreduce sum %x : !t
  return
}

// CHECK-NOT: :2 = mpi.allreduce

func.func @unknown_stablehlo(%x: !t) {
  %0 = mpi.allreduce sum %x : !t
  %a = "stablehlo.novel"(%x) : (!t) -> !t
  %1 = mpi.allreduce sum %x : !t
  return
}

func.func @unknown_chlo(%x: !t) {
  %0 = mpi.allreduce sum %x : !t
  %a = "chlo.novel"(%x) : (!t) -> !t
  %1 = mpi.allreduce sum %x : !t
  return
}

func.func @cross_replica_sum(%x: !t) {
  %0 = mpi.allreduce sum %x : !t
  %a = "stablehlo.cross-replica-sum"(%x) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (!t) -> !t
  %1 = mpi.allreduce sum %x : !t
  return
}

func.func @unknown_in_a_region(%x: !t) {
  %0 = mpi.allreduce sum %x : !t
  %a = "stablehlo.map"(%x) ({
  ^bb0(%y: !t):
    %z = "stablehlo.novel"(%y) : (!t) -> !t
    stablehlo.return %z : !t
  }) : (!t) -> !t
  %1 = mpi.allreduce sum %x : !t
  return
}

func.func @unknown_in_a_callee(%x: !t) {
  %0 = mpi.allreduce sum %x : !t
  %a = func.call @unknown_inside(%x) : (!t) -> !t
  %1 = mpi.allreduce sum %x : !t
  return
}

func.func @unknown_in_a_computation(%x: !t) {
  %0 = mpi.allreduce sum %x : !t
  %a = stablehlo.custom_call @solve(%x) {called_computations = [@unknown_inside]} : (!t) -> !t
  %1 = mpi.allreduce sum %x : !t
  return
}

func.func private @only_computes(%x: !t) -> !t {
  return %x : !t
}

func.func private @unknown_inside(%x: !t) -> !t {
  %y = "stablehlo.novel"(%x) : (!t) -> !t
  return %y : !t
}
