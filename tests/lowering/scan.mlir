func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = mpi.scan max %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
