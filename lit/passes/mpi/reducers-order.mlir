// An op with a reducer keeps its place on the chain, whichever pass meets it first. It is never fused.

// RUN: hlolink-opt %s --hlolink-lower | FileCheck %s
// RUN: hlolink-opt %s --mpi-to-stablehlo | FileCheck %s
// RUN: hlolink-opt %s --mpi-thread-tokens --hlolink-lower | FileCheck %s

// CHECK: %[[FIRST:.*]]:2 = stablehlo.custom_call @hlolink_cpu_allreduce(%arg0, %{{[0-9]+}})
// CHECK: %[[SCAN:.*]]:3 = stablehlo.while({{.*}} = %[[FIRST]]#1)
// CHECK: stablehlo.custom_call @hlolink_cpu_bcast(%[[SCAN]]#1, %{{.*}}, %[[SCAN]]#2)
// CHECK: stablehlo.while
// CHECK: @hlolink_cpu_bcast
// CHECK: @hlolink_cpu_allreduce(%arg0, %{{[0-9#]+}})
func.func @main(%x: tensor<f32>) {
  %first = mpi.allreduce sum %x : tensor<f32>
  %lowest = mpi.allreduce %x : tensor<f32> reducer(%a: tensor<f32>, %b: tensor<f32>) {
    stablehlo.return %a : tensor<f32>
  }
  %highest = mpi.allreduce %x : tensor<f32> reducer(%a: tensor<f32>, %b: tensor<f32>) {
    stablehlo.return %b : tensor<f32>
  }
  %last = mpi.allreduce sum %x : tensor<f32>
  return
}
