// Upstream's passes, before or after ours, never drop, merge or reorder communication.

// DEFINE: %{upstream} = --cse --canonicalize --inline --sccp --symbol-dce --cse --canonicalize
// RUN: hlolink-opt %s %{upstream} --hlolink-lower=fuse=false | FileCheck %s
// RUN: hlolink-opt %s --mpi-thread-tokens %{upstream} --hlolink-lower=fuse=false | FileCheck %s
// RUN: hlolink-opt %s --hlolink-lower=fuse=false %{upstream} | FileCheck %s

// A pure kernel call is theirs to drop.
// RUN: hlolink-opt %s --canonicalize | FileCheck %s --check-prefix=PURE
// PURE-NOT: kernel.call @pure

// CHECK-LABEL: func.func @main
// CHECK: %[[A:.*]]:2 = stablehlo.custom_call @hlolink_cpu_allreduce({{.*}}"sum"
// CHECK: %[[B:.*]]:2 = stablehlo.custom_call @hlolink_cpu_allreduce(%arg0, %[[A]]#1){{.*}}"sum"
// CHECK: %[[C:.*]] = stablehlo.custom_call @hlolink_cpu_kernel(%[[B]]#1)
// CHECK: %[[D:.*]]:2 = stablehlo.custom_call @hlolink_cpu_allreduce(%arg0, %[[C]]){{.*}}"min"
// CHECK: %[[LOOP:.*]] = stablehlo.while(%[[CARRIED:.*]] = %[[D]]#1)
// CHECK: stablehlo.custom_call @hlolink_cpu_allreduce(%arg0, %[[CARRIED]]){{.*}}"min"
// CHECK: stablehlo.custom_call @hlolink_cpu_allreduce(%arg0, %[[LOOP]]){{.*}}"max"
// CHECK-NOT: @unused_result
// CHECK: func.func private @named_in_a_property
kernel.extern @log
kernel.extern @pure
func.func @main(%x: tensor<f32>, %p: tensor<i1>) {
  %a = mpi.allreduce sum %x : tensor<f32>
  %b = mpi.allreduce sum %x : tensor<f32>
  kernel.call @log() {side_effect} : () -> ()
  %c = call @unused_result(%x) : (tensor<f32>) -> tensor<f32>
  stablehlo.while()
  cond {
    stablehlo.return %p : tensor<i1>
  } do {
    %d = func.call @unused_result(%x) : (tensor<f32>) -> tensor<f32>
    stablehlo.return
  }
  %e = mpi.allreduce max %x : tensor<f32>
  %f = kernel.call @pure() : () -> tensor<f32>
  "stablehlo.composite"() <{name = "my.op", decomposition = @named_in_a_property}> : () -> ()
  return
}
func.func private @unused_result(%x: tensor<f32>) -> tensor<f32> {
  %y = mpi.allreduce min %x : tensor<f32>
  return %y : tensor<f32>
}
func.func private @named_in_a_property() {
  return
}
