// Bytecode from before the dialect had a version gives the same ops as its source, which is this file.
// Such a build's `hlolink-opt --emit-bytecode --strip-debuginfo` wrote it. Do not write it again.

// RUN: hlolink-opt %s -o %t && hlolink-opt %S/mpi-bytecode.mlirbc | diff %t -

!f = tensor<4xf32>
func.func @every_attribute(%x: !f, %m: tensor<2x2xf32>, %p: tensor<i32>, %ps: tensor<1xi32>) {
  %0 = mpi.allreduce sum %x {groups = [[0, 1]], plan = "ring", hints = {phase = 1}} : !f
  %1 = mpi.reduce max %x {comm = "rows", root = 1} : !f
  %2 = mpi.scan prod %x : !f
  %3 = mpi.bcast %x {root = 2, plan = "mpi"} : !f
  %4 = mpi.allgather %m {axis = 1, groups = [[1, 0]]} : tensor<2x2xf32> -> tensor<2x4xf32>
  %5 = mpi.gather %x {axis = 0, root = 1, comm = "rows"} : !f -> tensor<8xf32>
  %6 = mpi.scatter %x {root = 1} : !f -> tensor<2xf32>
  %7 = mpi.reduce_scatter min %m {axis = 1, plan = "ring"} : tensor<2x2xf32> -> tensor<2x1xf32>
  %8 = mpi.alltoall %m {split_axis = 1, concat_axis = 0, comm = "rows"} : tensor<2x2xf32> -> tensor<4x1xf32>
  mpi.send %x to %p {tag = 3, groups = [[0], [1]]} : !f
  %9 = mpi.recv {any_source, tag = 4} : !f
  %10 = mpi.sendrecv %x to %p from %p {send_tag = 5, recv_tag = 6} : !f -> !f
  %11 = mpi.sendrecv %x to %p from %p {any_tag} : !f -> !f
  %12 = mpi.exchange %x to %ps from %ps {send_tags = [7], recv_tags = [-1]} : !f -> !f
  mpi.barrier {hints = {last}}
  %13 = mpi.comm_rank {comm = "rows"} : tensor<i32>
  %14 = mpi.comm_size : tensor<i32>
  return
}
