// RUN: hlolink-opt %s --kernel-compile --verify-diagnostics
// expected-error @below {{is named @hlolink.main, which the kernel compiler keeps for itself}}
kernel.func @hlolink.main() outs(%y: memref<2xf32>) {
  kernel.return
}
func.func @main() -> tensor<2xf32> {
  %y = kernel.call @hlolink.main() : () -> tensor<2xf32>
  return %y : tensor<2xf32>
}
