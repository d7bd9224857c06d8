// Every op of the mpi dialect, and kernels of each embedded kind but Taichi's, for two ranks.

kernel.func @axpy(%x: memref<?xf32>, %a: f32) outs(%y: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  scf.forall (%i) in (%n) {
    %value = memref.load %x[%i] : memref<?xf32>
    %old = memref.load %y[%i] : memref<?xf32>
    %product = arith.mulf %value, %a : f32
    %new = arith.addf %product, %old : f32
    memref.store %new, %y[%i] : memref<?xf32>
  }
  kernel.return
}
kernel.source @flip_c {symbol = "flip", text = "#include \"hlolink.h\"\nint flip(const hlolink_call *call) { const float *x = call->inputs[0].data; float *y = call->outputs[0].data; int64_t n = call->inputs[0].dims[0]; for (int64_t i = 0; i < n; i++) y[i] = x[n - 1 - i]; return 0; }"}
kernel.source @flip_cuda {language = "cuda", symbol = "flip", text = "__global__ void flip(const float *x, float *y) { y[threadIdx.x] = x[3 - threadIdx.x]; }"}
kernel.variants @flip {cpu = @flip_c, cuda = @flip_cuda}

func.func @main(%x: tensor<4xf32>) -> tensor<68xf32> {
  %rank = mpi.comm_rank : tensor<i32>
  %size = mpi.comm_size : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %peer = stablehlo.subtract %one, %rank : tensor<i32>

  %sum = mpi.allreduce sum %x : tensor<4xf32>
  %max, %sizes = mpi.allreduce max %x, %size : tensor<4xf32>, tensor<i32>
  %alone = mpi.allreduce sum %x {groups = [[0], [1]]} : tensor<4xf32>
  %planned = mpi.allreduce min %x {hints = {phase = "last"}, plan = "ring"} : tensor<4xf32>
  %reduced = mpi.reduce prod %x {root = 1} : tensor<4xf32>
  %scanned = mpi.scan sum %x : tensor<4xf32>
  %spread = mpi.bcast %x {root = 1} : tensor<4xf32>
  %all = mpi.allgather %x : tensor<4xf32> -> tensor<8xf32>
  %gathered = mpi.gather %x : tensor<4xf32> -> tensor<8xf32>
  %block = mpi.scatter %x {root = 1} : tensor<4xf32> -> tensor<2xf32>
  %share = mpi.reduce_scatter sum %x : tensor<4xf32> -> tensor<2xf32>
  %swapped = mpi.alltoall %x : tensor<4xf32> -> tensor<4xf32>
  %theirs = mpi.sendrecv %x to %peer from %peer {recv_tag = 1, send_tag = 1} : tensor<4xf32> -> tensor<4xf32>
  mpi.send %sum to %peer {tag = 7} : tensor<4xf32>
  %received = mpi.recv {any_source, any_tag} : tensor<4xf32>
  mpi.barrier

  %factor = stablehlo.convert %sizes : (tensor<i32>) -> tensor<f32>
  %scaled = kernel.call @axpy(%x, %factor) : (tensor<4xf32>, tensor<f32>) -> tensor<4xf32>
  %added = kernel.call @axpy(%scaled) {aliases = [[0, 0]], constants = [0.5 : f32], side_effect} : (tensor<4xf32>) -> tensor<4xf32>
  %flipped = kernel.call @flip(%x) {block = [4, 1, 1], grid = [1, 1, 1]} : (tensor<4xf32>) -> tensor<4xf32>

  %y = stablehlo.concatenate %sum, %max, %alone, %planned, %reduced, %scanned, %spread, %all, %gathered, %block, %share, %swapped, %theirs, %received, %added, %flipped, dim = 0
      : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<8xf32>, tensor<8xf32>, tensor<2xf32>, tensor<2xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<68xf32>
  return %y : tensor<68xf32>
}
