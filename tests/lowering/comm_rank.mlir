func.func @main() -> tensor<i32> {
  %n = mpi.comm_rank : tensor<i32>
  return %n : tensor<i32>
}
