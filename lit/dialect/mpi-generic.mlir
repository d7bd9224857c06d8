// The generic form holds no sizes of operand groups, and results print with numbers for names.

// RUN: hlolink-opt %s | FileCheck %s
// RUN: hlolink-opt %s --mlir-print-op-generic | FileCheck %s --check-prefix=GENERIC

// CHECK: %0:2 = mpi.scan sum %arg0 after %arg2
// CHECK: %1:2 = mpi.recv from %arg1 after %0#1
// GENERIC: "mpi.scan"({{.*}}) <{reduction = "sum"}> :
// GENERIC: "mpi.recv"({{.*}}#1) :
func.func @threaded(%x: tensor<4xf32>, %peer: tensor<i32>, %t: !stablehlo.token) {
  %y, %u = "mpi.scan"(%x, %t) {reduction = "sum"} : (tensor<4xf32>, !stablehlo.token) -> (tensor<4xf32>, !stablehlo.token)
  %z, %v = "mpi.recv"(%peer, %u) : (tensor<i32>, !stablehlo.token) -> (tensor<4xf32>, !stablehlo.token)
  return
}

// A source that is not read may be any tensor.
// GENERIC: "mpi.recv"({{.*}}) <{any_source}> : (tensor<4xf32>)
func.func @unread_source(%x: tensor<4xf32>) {
  %y = "mpi.recv"(%x) {any_source} : (tensor<4xf32>) -> tensor<4xf32>
  return
}
