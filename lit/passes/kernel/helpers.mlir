// RUN: hlolink-opt %s --hlolink-lower | FileCheck %s --implicit-check-not=memref --implicit-check-not=@helper
// CHECK: stablehlo.custom_call @hlolink_cpu_kernel
memref.global "private" constant @table : memref<2xf32> = dense<[1.0, 2.0]>
func.func private @helper(%i: index) -> f32 {
  %t = memref.get_global @table : memref<2xf32>
  %v = memref.load %t[%i] : memref<2xf32>
  return %v : f32
}
kernel.func @k() outs(%y: memref<2xf32>) {
  %i = arith.constant 1 : index
  %v = func.call @helper(%i) : (index) -> f32
  memref.store %v, %y[%i] : memref<2xf32>
  kernel.return
}
func.func @main() -> tensor<2xf32> {
  %y = kernel.call @k() : () -> tensor<2xf32>
  return %y : tensor<2xf32>
}
