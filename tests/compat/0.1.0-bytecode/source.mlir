kernel.source @triple {language = "c", convention = "xla", symbol = "f", text = "void f(int *y, int **in) { *y = 3 * **in; }"}
kernel.func @twice(%x: i32) outs(%y: memref<i32>) attributes {checked} {
  %sum = arith.addi %x, %x : i32
  memref.store %sum, %y[] : memref<i32>
  kernel.return
}
func.func @main(%x: tensor<i32>) -> tensor<i32> {
  %a = kernel.call @triple(%x) : (tensor<i32>) -> tensor<i32>
  %b = kernel.call @twice(%a) : (tensor<i32>) -> tensor<i32>
  return %b : tensor<i32>
}
