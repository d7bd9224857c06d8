// RUN: not hlolink-opt %s --stablehlo-collectives-to-mpi 2>&1 | FileCheck %s
// CHECK: op shards automatically
module attributes {mhlo.num_partitions = 1 : i32} {
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = "sdy.sharding_constraint"(%x) ({
    %1 = "sdy.sharding_constraint"(%x) : (tensor<f32>) -> tensor<f32>
    stablehlo.return %1 : tensor<f32>
  }) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}}
