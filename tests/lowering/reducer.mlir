func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = mpi.allreduce %x : tensor<4xf32> reducer(%a: tensor<f32>, %b: tensor<f32>) {
    stablehlo.return %b : tensor<f32>
  }
  return %y : tensor<4xf32>
}
