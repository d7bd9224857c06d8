func.func @main(%x: tensor<2x2xf32>) -> tensor<2x4xf32> {
  %y = mpi.allgather %x {axis = 1} : tensor<2x2xf32> -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
