func.func @main(%x: tensor<4xf32>, %peer: tensor<i32>) {
  mpi.send %x to %peer {tag = 7} : tensor<4xf32>
  return
}
