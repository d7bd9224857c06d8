func.func @main(%x: tensor<4xf32>, %n: tensor<i64>) -> tensor<i32> {
  %request = mpi.iallreduce max %x, %n {comm = "rows"} : tensor<4xf32>, tensor<i64>
  return %request : tensor<i32>
}
