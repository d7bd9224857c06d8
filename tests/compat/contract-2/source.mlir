func.func @main(%x: tensor<4xf32>) -> tensor<26xf32> {
  %one = stablehlo.constant dense<1> : tensor<i32>
  %rank = mpi.comm_rank : tensor<i32>
  %other = stablehlo.subtract %one, %rank : tensor<i32>
  %negated = stablehlo.negate %x : tensor<4xf32>

  %receiving = mpi.irecv from %other {tag = 3}
  %sending = mpi.isend %x to %other {tag = 3} : tensor<4xf32>
  %reducing = mpi.iallreduce max %x : tensor<4xf32>
  %joined = mpi.allgather %x {counts = [4, 1]} : tensor<4xf32> -> tensor<5xf32>
  %block = mpi.reduce_scatter sum %x {counts = [1, 3]} : tensor<4xf32> -> tensor<3xf32>
  %spread, %second = mpi.bcast %x, %negated root %one : tensor<4xf32>, tensor<4xf32>
  %max = mpi.wait %reducing : tensor<4xf32>
  %received, %status = mpi.wait %receiving overlapping(%negated : tensor<4xf32>) {status} : tensor<4xf32>, tensor<2xi32>
  mpi.wait %sending

  %origin = stablehlo.convert %status : (tensor<2xi32>) -> tensor<2xf32>
  %y = stablehlo.concatenate %joined, %block, %spread, %second, %max, %received, %origin, dim = 0
      : (tensor<5xf32>, tensor<3xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<2xf32>) -> tensor<26xf32>
  return %y : tensor<26xf32>
}
