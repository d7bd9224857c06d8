// RUN: hlolink-opt %s --stablehlo-collectives-to-mpi | FileCheck %s
// CHECK-COUNT-1: mpi.comm_rank
// CHECK-NOT: mpi.comm_rank
func.func @main() -> tensor<ui32> {
  %0 = "stablehlo.replica_id"() ({
    %1 = stablehlo.replica_id : tensor<ui32>
    stablehlo.return %1 : tensor<ui32>
  }) : () -> tensor<ui32>
  return %0 : tensor<ui32>
}
