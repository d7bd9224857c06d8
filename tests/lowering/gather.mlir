func.func @main(%x: tensor<4xf32>) -> tensor<8xf32> {
  %y = mpi.gather %x {root = 1} : tensor<4xf32> -> tensor<8xf32>
  return %y : tensor<8xf32>
}
