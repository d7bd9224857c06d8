func.func @main(%x: tensor<2x3xf32>, %n: tensor<i32>) -> (tensor<2x3xf32>, tensor<i32>) {
  %y = mpi.allreduce sum %x : tensor<2x3xf32>
  %a, %b = mpi.allreduce max %y, %n : tensor<2x3xf32>, tensor<i32>
  return %a, %b : tensor<2x3xf32>, tensor<i32>
}
