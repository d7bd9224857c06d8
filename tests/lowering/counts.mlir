func.func @main(%x: tensor<3x5xf32>, %n: tensor<3xi64>, %root: tensor<i32>) {
  %xs, %ns = mpi.gather %x, %n root %root {counts = [3, 0, 1]} : tensor<3x5xf32>, tensor<3xi64> -> tensor<4x5xf32>, tensor<4xi64>
  %pencil = mpi.alltoall %x {split_axis = 1, split_counts = [3, 2], concat_counts = [3, 1]} : tensor<3x5xf32> -> tensor<4x3xf32>
  return
}
