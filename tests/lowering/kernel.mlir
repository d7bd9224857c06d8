kernel.extern @scale {library = "libscale.so", symbol = "scale_f32", convention = "xla"}
kernel.extern @hosted

func.func @main(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<i1>) {
  %y = kernel.call @scale(%x) {constants = [6 : i64, 2.0 : f32], aliases = [[0, 0]]} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  %z:2 = kernel.call @hosted(%y) {side_effect, result_layouts = [[0, 1], []]} : (tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<i1>)
  return %z#0, %z#1 : tensor<2x3xf32>, tensor<i1>
}
