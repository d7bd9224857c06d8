// RUN: hlolink-opt %s | FileCheck %s
// RUN: hlolink-opt %s --mlir-print-op-generic | hlolink-opt | FileCheck %s
// RUN: hlolink-opt %s --emit-bytecode | hlolink-opt | FileCheck %s
// RUN: hlolink-opt %s --mpi-thread-tokens -o %t && hlolink-opt %t | diff %t -

// CHECK-LABEL: @allreduce
// CHECK: mpi.allreduce sum %arg0 : tensor<4xf32>
// CHECK: mpi.allreduce max %arg0, %arg1 : tensor<4xf32>, tensor<i32>
// CHECK: mpi.allreduce %arg0, %arg2 : tensor<4xf32>, tensor<4xi32> reducer (%arg3: tensor<f32>, %arg4: tensor<i32>, %arg5: tensor<f32>, %arg6: tensor<i32>) {
func.func @allreduce(%x: tensor<4xf32>, %n: tensor<i32>, %indices: tensor<4xi32>) {
  %y = mpi.allreduce sum %x : tensor<4xf32>
  %a, %b = mpi.allreduce max %x, %n : tensor<4xf32>, tensor<i32>
  %max, %argmax = mpi.allreduce %x, %indices : tensor<4xf32>, tensor<4xi32> reducer(%u: tensor<f32>, %i: tensor<i32>, %v: tensor<f32>, %j: tensor<i32>) {
    %is_more = stablehlo.compare GT, %v, %u : (tensor<f32>, tensor<f32>) -> tensor<i1>
    %w = stablehlo.select %is_more, %v, %u : tensor<i1>, tensor<f32>
    %k = stablehlo.select %is_more, %j, %i : tensor<i1>, tensor<i32>
    stablehlo.return %w, %k : tensor<f32>, tensor<i32>
  }
  return
}

// CHECK-LABEL: @comm_rank
// CHECK: mpi.comm_rank : tensor<i32>
func.func @comm_rank() {
  %rank = mpi.comm_rank : tensor<i32>
  return
}

// CHECK-LABEL: @comm_size
// CHECK: mpi.comm_size : tensor<i32>
func.func @comm_size() {
  %size = mpi.comm_size : tensor<i32>
  return
}

// CHECK-LABEL: @reduce(
// CHECK{LITERAL}: mpi.reduce sum %arg0 {root = 1 : i64} : tensor<4xf32>
func.func @reduce(%x: tensor<4xf32>) {
  %y = mpi.reduce sum %x {root = 1} : tensor<4xf32>
  return
}

// CHECK-LABEL: @scan(
// CHECK{LITERAL}: mpi.scan max %arg0 : tensor<4xf32>
// CHECK{LITERAL}: mpi.scan %arg1 : tensor<2x2xf32> reducer (%arg2: tensor<2x2xf32>, %arg3: tensor<2x2xf32>) {
func.func @scan(%x: tensor<4xf32>, %matrix: tensor<2x2xf32>) {
  %y = mpi.scan max %x : tensor<4xf32>
  %product = mpi.scan %matrix : tensor<2x2xf32> reducer(%a: tensor<2x2xf32>, %b: tensor<2x2xf32>) {
    %c = stablehlo.dot %a, %b : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    stablehlo.return %c : tensor<2x2xf32>
  }
  return
}

// CHECK-LABEL: @bcast(
// CHECK{LITERAL}: mpi.bcast %arg0 {comm = "rows", root = 1 : i64} : tensor<4xf32>
// CHECK{LITERAL}: mpi.bcast %arg0, %arg1 root %arg2 : tensor<4xf32>, tensor<i32>
// CHECK{LITERAL}: mpi.bcast %arg0, %arg1 : tensor<4xf32>, tensor<i32>
func.func @bcast(%x: tensor<4xf32>, %n: tensor<i32>, %root: tensor<i32>) {
  %y = mpi.bcast %x {comm = "rows", root = 1} : tensor<4xf32>
  %a, %b = mpi.bcast %x, %n root %root : tensor<4xf32>, tensor<i32>
  %c, %d = mpi.bcast %x, %n : tensor<4xf32>, tensor<i32>
  return
}

// CHECK-LABEL: @allgather(
// CHECK{LITERAL}: mpi.allgather %arg0 {axis = 1 : i64} : tensor<2x2xf32> -> tensor<2x4xf32>
// CHECK{LITERAL}: mpi.allgather %arg0 {counts = [2, 0, 1]} : tensor<2x2xf32> -> tensor<3x2xf32>
func.func @allgather(%x: tensor<2x2xf32>) {
  %y = mpi.allgather %x {axis = 1} : tensor<2x2xf32> -> tensor<2x4xf32>
  %z = mpi.allgather %x {counts = [2, 0, 1]} : tensor<2x2xf32> -> tensor<3x2xf32>
  return
}

// CHECK-LABEL: @gather(
// CHECK{LITERAL}: mpi.gather %arg0 {root = 1 : i64} : tensor<4xf32> -> tensor<8xf32>
func.func @gather(%x: tensor<4xf32>) {
  %y = mpi.gather %x {root = 1} : tensor<4xf32> -> tensor<8xf32>
  return
}

// CHECK-LABEL: @scatter(
// CHECK{LITERAL}: mpi.scatter %arg0 {root = 1 : i64} : tensor<8xf32> -> tensor<4xf32>
// CHECK{LITERAL}: mpi.scatter %arg0 root %arg1 {counts = [5, 3]} : tensor<8xf32> -> tensor<5xf32>
func.func @scatter(%x: tensor<8xf32>, %root: tensor<i32>) {
  %y = mpi.scatter %x {root = 1} : tensor<8xf32> -> tensor<4xf32>
  %z = mpi.scatter %x root %root {counts = [5, 3]} : tensor<8xf32> -> tensor<5xf32>
  return
}

// CHECK-LABEL: @reduce_scatter(
// CHECK{LITERAL}: mpi.reduce_scatter sum %arg0 {groups = [[0, 2], [3, 1]]} : tensor<8xf32> -> tensor<4xf32>
func.func @reduce_scatter(%x: tensor<8xf32>) {
  %y = mpi.reduce_scatter sum %x {groups = [[0, 2], [3, 1]]} : tensor<8xf32> -> tensor<4xf32>
  return
}

// CHECK-LABEL: @alltoall(
// CHECK{LITERAL}: mpi.alltoall %arg0 {concat_axis = 0 : i64, split_axis = 1 : i64} : tensor<2x4xf32> -> tensor<4x2xf32>
// CHECK{LITERAL}: mpi.alltoall %arg0 {concat_counts = [2, 1], split_axis = 1 : i64, split_counts = [3, 1]} : tensor<2x4xf32> -> tensor<3x3xf32>
func.func @alltoall(%x: tensor<2x4xf32>) {
  %y = mpi.alltoall %x {concat_axis = 0, split_axis = 1} : tensor<2x4xf32> -> tensor<4x2xf32>
  %z = mpi.alltoall %x {concat_counts = [2, 1], split_axis = 1, split_counts = [3, 1]} : tensor<2x4xf32> -> tensor<3x3xf32>
  return
}

// CHECK-LABEL: @send(
// CHECK{LITERAL}: mpi.send %arg0 to %arg1 {tag = 7 : i64} : tensor<4xf32>
func.func @send(%x: tensor<4xf32>, %peer: tensor<i32>) {
  mpi.send %x to %peer {tag = 7} : tensor<4xf32>
  return
}

// CHECK-LABEL: @recv(
// CHECK{LITERAL}: mpi.recv from %arg0 {tag = 7 : i64} : tensor<4xf32>
// CHECK{LITERAL}: mpi.recv {any_source, any_tag} : tensor<4xf32>
// CHECK{LITERAL}: mpi.recv {any_source} : tensor<4xf32>, tensor<2xi32>
func.func @recv(%peer: tensor<i32>) {
  %y = mpi.recv from %peer {tag = 7} : tensor<4xf32>
  %z = mpi.recv {any_source, any_tag} : tensor<4xf32>
  %w, %status = mpi.recv {any_source} : tensor<4xf32>, tensor<2xi32>
  return
}

// CHECK-LABEL: @sendrecv(
// CHECK{LITERAL}: mpi.sendrecv %arg0 to %arg1 from %arg1 {recv_tag = 2 : i64, send_tag = 1 : i64} : tensor<4xf32> -> tensor<8xf32>
// CHECK{LITERAL}: mpi.sendrecv %arg0 to %arg1 {any_source} : tensor<4xf32> -> tensor<8xf32>, tensor<2xi32>
func.func @sendrecv(%x: tensor<4xf32>, %peer: tensor<i32>) {
  %y = mpi.sendrecv %x to %peer from %peer {recv_tag = 2, send_tag = 1} : tensor<4xf32> -> tensor<8xf32>
  %z, %status = mpi.sendrecv %x to %peer {any_source} : tensor<4xf32> -> tensor<8xf32>, tensor<2xi32>
  return
}

// CHECK-LABEL: @exchange(
// CHECK{LITERAL}: mpi.exchange %arg0, %arg1 to %arg2 from %arg2 {recv_tags = [2, -1], send_tags = [1, 1]} : tensor<4xf32>, tensor<i1> -> tensor<8xf32>, tensor<i1>
// CHECK{LITERAL}: mpi.exchange %arg0, %arg0 to %arg2 : tensor<4xf32>, tensor<4xf32>
func.func @exchange(%x: tensor<4xf32>, %flag: tensor<i1>, %peers: tensor<2xi32>) {
  %y, %theirs = mpi.exchange %x, %flag to %peers from %peers {recv_tags = [2, -1], send_tags = [1, 1]} : tensor<4xf32>, tensor<i1> -> tensor<8xf32>, tensor<i1>
  mpi.exchange %x, %x to %peers : tensor<4xf32>, tensor<4xf32>
  return
}

// CHECK-LABEL: @requests(
// CHECK: %[[SENT:.*]] = mpi.isend %arg0, %arg1 to %arg2 {tag = 7 : i64} : tensor<4xf32>, tensor<i64>
// CHECK: %[[HALO:.*]] = mpi.irecv from %arg2 {tag = 7 : i64}{{$}}
// CHECK: %[[PAIR:.*]] = mpi.irecv {any_source, tensors = 2 : i64}{{$}}
// CHECK: %[[TOTAL:.*]] = mpi.iallreduce sum %arg0 : tensor<4xf32>
// CHECK: mpi.wait %[[SENT]]{{$}}
// CHECK: mpi.wait %[[HALO]] overlapping(%arg3 : tensor<8xf32>) : tensor<4xf32>
// CHECK: mpi.wait %[[PAIR]] {status} : tensor<4xf32>, tensor<i64>, tensor<2xi32>
// CHECK: mpi.wait %[[TOTAL]] : tensor<4xf32>
func.func @requests(%x: tensor<4xf32>, %n: tensor<i64>, %peer: tensor<i32>, %interior: tensor<8xf32>) {
  %sent = mpi.isend %x, %n to %peer {tag = 7} : tensor<4xf32>, tensor<i64>
  %halo = mpi.irecv from %peer {tag = 7}
  %pair = mpi.irecv {any_source, tensors = 2}
  %total = mpi.iallreduce sum %x : tensor<4xf32>
  mpi.wait %sent
  %y = mpi.wait %halo overlapping(%interior : tensor<8xf32>) : tensor<4xf32>
  %a, %b, %status = mpi.wait %pair {status} : tensor<4xf32>, tensor<i64>, tensor<2xi32>
  %sum = mpi.wait %total : tensor<4xf32>
  return
}

// CHECK-LABEL: @barrier(
// CHECK{LITERAL}: mpi.barrier
func.func @barrier() {
  mpi.barrier
  return
}
