// RUN: hlolink-opt %s --split-input-file --kernel-compile --verify-diagnostics

kernel.func @k(%x: memref<4xf32>, %flag: i1, %n: index) outs(%y: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %m = arith.select %flag, %y, %x : memref<4xf32>
  // expected-error @below {{input 0 is read-only}}
  memref.store %one, %m[%c0] : memref<4xf32>
  kernel.return
}
func.func @main(%x: tensor<4xf32>, %flag: tensor<i1>, %n: tensor<i32>) {
  %y = kernel.call @k(%x, %flag, %n) : (tensor<4xf32>, tensor<i1>, tensor<i32>) -> tensor<4xf32>
  return
}

// -----

kernel.func @k(%x: memref<4xf32>, %flag: i1, %n: index) outs(%y: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %m, %other = scf.for %t = %c0 to %n step %c1 iter_args(%a = %y, %b = %x) -> (memref<4xf32>, memref<4xf32>) {
    scf.yield %b, %a : memref<4xf32>, memref<4xf32>
  }
  // expected-error @below {{input 0 is read-only}}
  linalg.fill ins(%one : f32) outs(%m : memref<4xf32>)
  kernel.return
}
func.func @main(%x: tensor<4xf32>, %flag: tensor<i1>, %n: tensor<i32>) {
  %y = kernel.call @k(%x, %flag, %n) : (tensor<4xf32>, tensor<i1>, tensor<i32>) -> tensor<4xf32>
  return
}

// -----

kernel.func @k(%x: memref<4xf32>, %flag: i1, %n: index) outs(%y: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %box = memref.alloca() : memref<2xmemref<4xf32>>
  memref.store %x, %box[%c0] : memref<2xmemref<4xf32>>
  %m = memref.load %box[%n] : memref<2xmemref<4xf32>>
  // expected-error @below {{input 0 is read-only}}
  memref.store %one, %m[%c0] : memref<4xf32>
  kernel.return
}
func.func @main(%x: tensor<4xf32>, %flag: tensor<i1>, %n: tensor<i32>) {
  %y = kernel.call @k(%x, %flag, %n) : (tensor<4xf32>, tensor<i1>, tensor<i32>) -> tensor<4xf32>
  return
}

// -----

kernel.func @k(%x: memref<4xf32>, %flag: i1, %n: index) outs(%y: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %m, %offset, %size, %stride = memref.extract_strided_metadata %x : memref<4xf32> -> memref<f32>, index, index, index
  // expected-error @below {{input 0 is read-only}}
  memref.store %one, %m[] : memref<f32>
  kernel.return
}
func.func @main(%x: tensor<4xf32>, %flag: tensor<i1>, %n: tensor<i32>) {
  %y = kernel.call @k(%x, %flag, %n) : (tensor<4xf32>, tensor<i1>, tensor<i32>) -> tensor<4xf32>
  return
}

// -----

kernel.func @k(%x: memref<4xf32>, %flag: i1, %n: index) outs(%y: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %m = vector.type_cast %x : memref<4xf32> to memref<vector<4xf32>>
  %ones = vector.broadcast %one : f32 to vector<4xf32>
  // expected-error @below {{input 0 is read-only}}
  memref.store %ones, %m[] : memref<vector<4xf32>>
  kernel.return
}
func.func @main(%x: tensor<4xf32>, %flag: tensor<i1>, %n: tensor<i32>) {
  %y = kernel.call @k(%x, %flag, %n) : (tensor<4xf32>, tensor<i1>, tensor<i32>) -> tensor<4xf32>
  return
}

// -----

memref.global constant @table : memref<4xf32> = dense<1.0>
kernel.func @k(%x: memref<4xf32>, %flag: i1, %n: index) outs(%y: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %m = memref.get_global @table : memref<4xf32>
  // expected-error @below {{the constant @table is read-only}}
  memref.copy %x, %m : memref<4xf32> to memref<4xf32>
  kernel.return
}
func.func @main(%x: tensor<4xf32>, %flag: tensor<i1>, %n: tensor<i32>) {
  %y = kernel.call @k(%x, %flag, %n) : (tensor<4xf32>, tensor<i1>, tensor<i32>) -> tensor<4xf32>
  return
}
