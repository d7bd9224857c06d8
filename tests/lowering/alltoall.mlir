func.func @main(%x: tensor<2x4xf32>) -> tensor<4x2xf32> {
  %y = mpi.alltoall %x {concat_axis = 0, split_axis = 1} : tensor<2x4xf32> -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}
