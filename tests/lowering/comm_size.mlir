func.func @main() -> tensor<i32> {
  %n = mpi.comm_size : tensor<i32>
  return %n : tensor<i32>
}
