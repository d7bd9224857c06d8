func.func @main(%peer: tensor<i32>) -> (tensor<i32>, tensor<i32>) {
  %one = mpi.irecv from %peer {tag = 7}
  %two = mpi.irecv {any_source, any_tag, tensors = 2}
  return %one, %two : tensor<i32>, tensor<i32>
}
