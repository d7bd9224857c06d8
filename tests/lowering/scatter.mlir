func.func @main(%x: tensor<8xf32>) -> tensor<4xf32> {
  %y = mpi.scatter %x {root = 1} : tensor<8xf32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}
