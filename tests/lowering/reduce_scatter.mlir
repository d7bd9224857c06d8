func.func @main(%x: tensor<8xf32>) -> tensor<4xf32> {
  %y = mpi.reduce_scatter sum %x {groups = [[0, 2], [3, 1]]} : tensor<8xf32> -> tensor<4xf32>
  return %y : tensor<4xf32>
}
