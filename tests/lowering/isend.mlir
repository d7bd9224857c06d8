func.func @main(%x: tensor<4xf32>, %n: tensor<i64>, %peer: tensor<i32>) -> tensor<i32> {
  %request = mpi.isend %x, %n to %peer {tag = 7} : tensor<4xf32>, tensor<i64>
  return %request : tensor<i32>
}
