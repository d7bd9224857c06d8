// Bodies on tensors, generic ones, and ones with the ops that hlolink expands.

func.func private @from_a_pipeline(%x: tensor<?xf32>) -> tensor<?xf32> {
  %twice = arith.addf %x, %x : tensor<?xf32>
  %zero = arith.constant 0.0 : f32
  %padded = tensor.pad %twice low[1] high[0] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<?xf32> to tensor<?xf32>
  return %padded : tensor<?xf32>
}

kernel.func @wrapped(%x: tensor<?xf32>) outs(%y: tensor<?xf32>) {
  %r = func.call @from_a_pipeline(%x) : (tensor<?xf32>) -> tensor<?xf32>
  kernel.return %r : tensor<?xf32>
}

kernel.func @swap(%x: tensor<?xf32>, %y: tensor<?xf32>) outs(%a: tensor<?xf32>, %b: tensor<?xf32>) {
  kernel.return %y, %x : tensor<?xf32>, tensor<?xf32>
}

// The insertion must not reach the input, which is read again.
kernel.func @both(%x: tensor<?xf32>, %v: f32) outs(%changed: tensor<?xf32>, %same: tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %r = tensor.insert %v into %x[%c0] : tensor<?xf32>
  kernel.return %r, %x : tensor<?xf32>, tensor<?xf32>
}

// Each trip makes a new tensor from the last two.
kernel.func @fibonacci(%x: tensor<3xf32>, %trips: index) outs(%y: tensor<3xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %t = %c0 to %trips step %c1 iter_args(%a = %x, %b = %x) -> (tensor<3xf32>, tensor<3xf32>) {
    %empty = tensor.empty() : tensor<3xf32>
    %sum = linalg.add ins(%a, %b : tensor<3xf32>, tensor<3xf32>) outs(%empty : tensor<3xf32>) -> tensor<3xf32>
    scf.yield %b, %sum : tensor<3xf32>, tensor<3xf32>
  }
  kernel.return %r#1 : tensor<3xf32>
}

kernel.func @softmax(%x: memref<?x?x?xf64>) outs(%y: memref<?x?x?xf64>) attributes {generic = f64} {
  linalg.softmax dimension(1) ins(%x : memref<?x?x?xf64>) outs(%y : memref<?x?x?xf64>)
  kernel.return
}

// Whatever the element type, it multiplies in f32.
kernel.func @tenth(%x: memref<?xf64>) outs(%y: memref<?xf64>) attributes {generic = f64} {
  %tenth = arith.constant 0.1 : f32
  %ones = arith.constant dense<[1.0, 2.0]> : vector<2xf64>
  %one = vector.extract %ones[0] : f64 from vector<2xf64>
  linalg.map ins(%x : memref<?xf64>) outs(%y : memref<?xf64>) (%v: f64, %old: f64) {
    %next = arith.addf %v, %one : f64
    %single = arith.truncf %next : f64 to f32
    %product = arith.mulf %single, %tenth : f32
    %r = arith.extf %product : f32 to f64
    linalg.yield %r : f64
  }
  kernel.return
}

kernel.func @plus_hundred(%x: tensor<2xi64>) outs(%y: tensor<2xi64>) attributes {generic = i64} {
  %hundred = arith.constant dense<100> : tensor<2xi64>
  %r = arith.addi %x, %hundred : tensor<2xi64>
  kernel.return %r : tensor<2xi64>
}

kernel.func @running_sums(%x: memref<3x5xf32>) outs(%y: memref<2x4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : vector<2xf32>
  %block = vector.load %x[%c1, %c1] : memref<3x5xf32>, vector<2x4xf32>
  %sums, %last = vector.scan <add>, %block, %zeros {inclusive = true, reduction_dim = 1 : i64}
      : vector<2x4xf32>, vector<2xf32>
  vector.store %sums, %y[%c0, %c0] : memref<2x4xf32>, vector<2x4xf32>
  kernel.return
}

// The loop carries the input beside a result, and writes only the result.
kernel.func @carried(%x: memref<2xf32>, %trips: index) outs(%y: memref<2xf32>, %z: memref<2xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:3 = scf.for %t = %c0 to %trips step %c1 iter_args(%from = %x, %to = %y, %spare = %z)
      -> (memref<2xf32>, memref<2xf32>, memref<2xf32>) {
    linalg.add ins(%from, %from : memref<2xf32>, memref<2xf32>) outs(%to : memref<2xf32>)
    scf.yield %to, %spare, %to : memref<2xf32>, memref<2xf32>, memref<2xf32>
  }
  kernel.return
}

kernel.func @larger(%x: memref<?xi64>, %y: memref<?xi64>) outs(%z: memref<?xi64>, %f: memref<?xf32>)
    attributes {generic = i64} {
  linalg.max ins(%x, %y : memref<?xi64>, memref<?xi64>) outs(%z : memref<?xi64>)
  linalg.copy ins(%z : memref<?xi64>) outs(%f : memref<?xf32>)
  kernel.return
}

kernel.func @blocks(%x: tensor<3x5xf32>) outs(%packed: tensor<2x3x2x2xf32>, %back: tensor<3x5xf32>) {
  %zero = arith.constant 0.0 : f32
  %p = linalg.pack %x padding_value(%zero : f32) inner_dims_pos = [0, 1] inner_tiles = [2, 2]
      into %packed : tensor<3x5xf32> -> tensor<2x3x2x2xf32>
  %b = linalg.unpack %p inner_dims_pos = [0, 1] inner_tiles = [2, 2] into %back : tensor<2x3x2x2xf32> -> tensor<3x5xf32>
  kernel.return %p, %b : tensor<2x3x2x2xf32>, tensor<3x5xf32>
}

kernel.func @narrow_sums(%a: memref<?x?xbf16>, %x: memref<?xbf16>) outs(%y: memref<?xbf16>) {
  linalg.matvec ins(%a, %x : memref<?x?xbf16>, memref<?xbf16>) outs(%y : memref<?xbf16>)
  kernel.return
}
