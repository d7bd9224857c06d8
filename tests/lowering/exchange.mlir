func.func @main(%x: tensor<4xf32>, %n: tensor<i32>, %to: tensor<2xi32>, %from: tensor<1xi32>) -> tensor<8xf32> {
  %y = mpi.exchange %x, %n to %to from %from {recv_tags = [-1], send_tags = [1, 2]} : tensor<4xf32>, tensor<i32> -> tensor<8xf32>
  return %y : tensor<8xf32>
}
