func.func @main(%sent: tensor<i32>, %received: tensor<i32>, %interior: tensor<8xf32>) -> tensor<4xf32> {
  mpi.wait %sent
  %y, %status = mpi.wait %received overlapping(%interior : tensor<8xf32>) {status} : tensor<4xf32>, tensor<2xi32>
  return %y : tensor<4xf32>
}
