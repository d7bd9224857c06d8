func.func @main(%x: tensor<4xf32>, %peer: tensor<i32>) -> tensor<8xf32> {
  %y = mpi.sendrecv %x to %peer from %peer {recv_tag = 2, send_tag = 1} : tensor<4xf32> -> tensor<8xf32>
  return %y : tensor<8xf32>
}
