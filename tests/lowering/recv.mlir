func.func @main(%peer: tensor<i32>) -> tensor<4xf32> {
  %y = mpi.recv from %peer {tag = 7} : tensor<4xf32>
  %z = mpi.recv {any_source, any_tag} : tensor<4xf32>
  return %y : tensor<4xf32>
}
