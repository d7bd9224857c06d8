kernel.source @triple {language = "c++", convention = "xla", symbol = "f", text = "void f(int *y, int **in) { *y = 3 * **in; }"}
kernel.func @twice(%x: i32) outs(%y: memref<i32>) attributes {checked} {
  %sum = arith.addi %x, %x : i32
  memref.store %sum, %y[] : memref<i32>
  kernel.return
}
func.func @main(%x: tensor<i32>, %row: tensor<4xf32>) -> (tensor<i32>, tensor<5xf32>, tensor<4xf32>) {
  %a = kernel.call @triple(%x) : (tensor<i32>) -> tensor<i32>
  %b = kernel.call @twice(%a) : (tensor<i32>) -> tensor<i32>
  %receiving = mpi.irecv from %x {tag = 3}
  %sending = mpi.isend %row to %x {tag = 3} : tensor<4xf32>
  %joined = mpi.allgather %row {counts = [4, 1]} : tensor<4xf32> -> tensor<5xf32>
  %received = mpi.wait %receiving : tensor<4xf32>
  mpi.wait %sending
  %max = mpi.allreduce max %received : tensor<4xf32>
  return %b, %joined, %max : tensor<i32>, tensor<5xf32>, tensor<4xf32>
}
