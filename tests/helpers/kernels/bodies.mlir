// The bodies that test_kernel_func.py calls.

#each = affine_map<(i) -> (i)>
#all = affine_map<(i, j) -> (i, j)>
#rows = affine_map<(i, j) -> (i)>

kernel.func @axpy(%x: memref<?xf32>, %a: f32) outs(%y: memref<?xf32>) {
  linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%x : memref<?xf32>) outs(%y : memref<?xf32>) {
  ^bb0(%v: f32, %old: f32):
    %p = arith.mulf %a, %v : f32
    %s = arith.addf %p, %old : f32
    linalg.yield %s : f32
  }
  kernel.return
}

kernel.func @matmul(%a: memref<?x?xf64>, %b: memref<?x?xf64>) outs(%c: memref<?x?xf64>) {
  linalg.matmul ins(%a, %b : memref<?x?xf64>, memref<?x?xf64>) outs(%c : memref<?x?xf64>)
  kernel.return
}

kernel.func @row_sums(%x: memref<?x?xi32>) outs(%y: memref<?xi32>) {
  linalg.generic {indexing_maps = [#all, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%x : memref<?x?xi32>) outs(%y : memref<?xi32>) {
  ^bb0(%v: i32, %sum: i32):
    %s = arith.addi %sum, %v : i32
    linalg.yield %s : i32
  }
  kernel.return
}

kernel.func @differences(%x: memref<?xi64>, %count: index) outs(%y: memref<?xi64>) {
  affine.parallel (%i) = (1) to (symbol(%count)) step (3) {
    %a = affine.load %x[%i] : memref<?xi64>
    %b = affine.load %x[%i - 1] : memref<?xi64>
    %d = arith.subi %a, %b : i64
    affine.store %d, %y[%i] : memref<?xi64>
  }
  kernel.return
}

kernel.func @histogram(%x: memref<?xi32>) outs(%bins: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  %n = memref.dim %x, %c0 : memref<?xi32>
  scf.forall (%i) in (%n) {
    %v = memref.load %x[%i] : memref<?xi32>
    %bin = arith.index_cast %v : i32 to index
    memref.atomic_rmw addi %one, %bins[%bin] : (i32, memref<?xi32>) -> i32
  }
  kernel.return
}

// Each element draws a ticket, so these atomics must be real.
kernel.func @tickets(%x: memref<?xf32>) outs(%drawn: memref<?xi64>, %next: memref<i64>, %most: memref<f32>, %sum: memref<f32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i64
  %n = memref.dim %x, %c0 : memref<?xf32>
  scf.parallel (%i) = (%c0) to (%n) step (%c1) {
    %ticket = memref.atomic_rmw addi %one, %next[] : (i64, memref<i64>) -> i64
    %at = arith.index_cast %ticket : i64 to index
    memref.store %ticket, %drawn[%at] : memref<?xi64>
    %v = memref.load %x[%i] : memref<?xf32>
    memref.atomic_rmw maximumf %v, %most[] : (f32, memref<f32>) -> f32
    memref.generic_atomic_rmw %sum[] : memref<f32> {
    ^bb0(%old: f32):
      %new = arith.addf %old, %v : f32
      memref.atomic_yield %new : f32
    }
  }
  kernel.return
}

kernel.func @statistics(%x: memref<?xf64>) outs(%sum: memref<f64>, %least: memref<f64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %start = arith.constant 1000.0 : f64
  %n = memref.dim %x, %c0 : memref<?xf64>
  %s, %m = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%start, %start) -> (f64, f64) {
    %v = memref.load %x[%i] : memref<?xf64>
    scf.reduce(%v, %v : f64, f64) {
    ^bb0(%a: f64, %b: f64):
      %c = arith.addf %a, %b : f64
      scf.reduce.return %c : f64
    }, {
    ^bb0(%a: f64, %b: f64):
      %c = arith.minimumf %a, %b : f64
      scf.reduce.return %c : f64
    }
  }
  memref.store %s, %sum[] : memref<f64>
  memref.store %m, %least[] : memref<f64>
  kernel.return
}

kernel.func @rotate(%z: memref<?xcomplex<f32>>) outs(%w: memref<?xcomplex<f32>>) {
  %i = complex.constant [0.0 : f32, 1.0 : f32] : complex<f32>
  linalg.map ins(%z : memref<?xcomplex<f32>>) outs(%w : memref<?xcomplex<f32>>) (%v: complex<f32>, %old: complex<f32>) {
    %p = complex.mul %v, %i : complex<f32>
    linalg.yield %p : complex<f32>
  }
  kernel.return
}

kernel.func @vectors(%x: memref<?xf32>, %m: memref<2x4xf32>) outs(%y: memref<?xf32>, %sums: memref<2xf32>) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %pad = arith.constant 0.0 : f32
  %n = memref.dim %x, %c0 : memref<?xf32>
  scf.for %i = %c0 to %n step %c8 {
    %v = vector.transfer_read %x[%i], %pad : memref<?xf32>, vector<8xf32>
    %w = vector.fma %v, %v, %v : vector<8xf32>
    vector.transfer_write %w, %y[%i] : vector<8xf32>, memref<?xf32>
  }
  %all = vector.transfer_read %m[%c0, %c0], %pad : memref<2x4xf32>, vector<2x4xf32>
  %zeros = arith.constant dense<0.0> : vector<2xf32>
  %s = vector.multi_reduction <add>, %all, %zeros [1] : vector<2x4xf32> to vector<2xf32>
  vector.store %s, %sums[%c0] : memref<2xf32>, vector<2xf32>
  kernel.return
}

memref.global constant @table : memref<3xi32> = dense<[10, 20, 30]>

func.func private @clamp(%v: i32) -> i32 {
  %two = arith.constant 2 : i32
  %over = arith.cmpi sgt, %v, %two : i32
  cf.cond_br %over, ^high, ^low
^high:
  return %two : i32
^low:
  return %v : i32
}

kernel.func @look_up(%x: memref<?xi32>) outs(%y: memref<?xi32>) {
  %table = memref.get_global @table : memref<3xi32>
  linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%x : memref<?xi32>) outs(%y : memref<?xi32>) {
  ^bb0(%v: i32, %old: i32):
    %c = func.call @clamp(%v) : (i32) -> i32
    %i = arith.index_cast %c : i32 to index
    %t = memref.load %table[%i] : memref<3xi32>
    linalg.yield %t : i32
  }
  kernel.return
}

// Passes a column through a buffer of each kind. The stack would overflow if each trip took more of it.
kernel.func @scratch(%x: memref<4x3xi32>, %trips: index, %size: index) outs(%y: memref<4xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %column = memref.subview %x[0, 1] [4, 1] [1, 1] : memref<4x3xi32> to memref<4xi32, strided<[3], offset: 1>>
  scf.for %t = %c0 to %trips step %c1 {
    %small = memref.alloca() : memref<4xi32>
    %dynamic = memref.alloca(%size) : memref<?xi32>
    %heap = memref.alloc(%size) : memref<?xi32>
    memref.copy %column, %small : memref<4xi32, strided<[3], offset: 1>> to memref<4xi32>
    scf.for %i = %c0 to %size step %c1 {
      %v = memref.load %small[%i] : memref<4xi32>
      memref.store %v, %dynamic[%i] : memref<?xi32>
    }
    memref.copy %dynamic, %heap : memref<?xi32> to memref<?xi32>
    %at = arith.remui %t, %size : index
    %v = memref.load %heap[%at] : memref<?xi32>
    memref.atomic_rmw addi %v, %y[%at] : (i32, memref<4xi32>) -> i32
  }
  kernel.return
}

kernel.func @copy(%x: memref<?x?xf32>) outs(%y: memref<?x?xf32>) {
  memref.copy %x, %y : memref<?x?xf32> to memref<?x?xf32>
  kernel.return
}

kernel.func @first_column(%x: memref<?x?xf32, strided<[1, ?]>>) outs(%y: memref<2xf32>) {
  %run = memref.reinterpret_cast %x to offset: [0], sizes: [2], strides: [1]
      : memref<?x?xf32, strided<[1, ?]>> to memref<2xf32>
  memref.copy %run, %y : memref<2xf32> to memref<2xf32>
  kernel.return
}

kernel.func @first_row(%x: memref<?x?xf32>) outs(%y: memref<3xf32>) {
  %c0 = arith.constant 0 : index
  %zeros = arith.constant dense<0.0> : vector<3xf32>
  %mask = vector.constant_mask [2] : vector<3xi1>
  %row = vector.maskedload %x[%c0, %c0], %mask, %zeros : memref<?x?xf32>, vector<3xi1>, vector<3xf32> into vector<3xf32>
  vector.store %row, %y[%c0] : memref<3xf32>, vector<3xf32>
  kernel.return
}

kernel.func @delay(%x: memref<100000xi32>) outs(%y: memref<100000xi32>) {
  %old = memref.subview %y[0] [99999] [1] : memref<100000xi32> to memref<99999xi32, strided<[1]>>
  %new = memref.subview %y[1] [99999] [1] : memref<100000xi32> to memref<99999xi32, strided<[1], offset: 1>>
  memref.copy %old, %new : memref<99999xi32, strided<[1]>> to memref<99999xi32, strided<[1], offset: 1>>
  kernel.return
}

func.func private @multiply(%x: memref<?xi32>, %product: memref<i32>, %flag: memref<i1>) attributes {no_inline} {
  %true = arith.constant true
  affine.for %i = 0 to 3 {
    %v = affine.load %x[%i] : memref<?xi32>
    memref.atomic_rmw muli %v, %product[] : (i32, memref<i32>) -> i32
    memref.atomic_rmw ori %true, %flag[] : (i1, memref<i1>) -> i1
  }
  return
}

kernel.func @squared_product(%x: memref<?xi32>, %start: i32) outs(%product: memref<i32>, %flag: memref<i1>) {
  memref.store %start, %product[] : memref<i32>
  scf.forall (%twice) in (2) {
    func.call @multiply(%x, %product, %flag) : (memref<?xi32>, memref<i32>, memref<i1>) -> ()
  }
  kernel.return
}

kernel.func @reverse(%x: memref<?xi32>) outs(%y: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xi32>
  affine.for %i = 0 to %n {
    %v = affine.load %x[symbol(%n) - 1 - %i] : memref<?xi32>
    affine.store %v, %y[%i] : memref<?xi32>
  }
  kernel.return
}

kernel.func @reverse_first(%x: memref<?xi32>, %unused: memref<?xi32>) outs(%y: memref<?xi32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xi32>
  affine.for %i = 0 to %n {
    %v = affine.load %x[symbol(%n) - 1 - %i] : memref<?xi32>
    affine.store %v, %y[%i] : memref<?xi32>
  }
  kernel.return
}

// Serial code, a buffer and serial loops around parallel ones: on a GPU, all that goes between launches.
// Each of 3 by 2 steps rotates the values, and adds the first times its own number.
// The end takes off their sum.
kernel.func @relay(%x: memref<1000xi64>) outs(%y: memref<1000xi64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c7 = arith.constant 7 : index
  %n = arith.constant 1000 : index
  %zero = arith.constant 0 : i64
  %other = memref.alloc() : memref<1000xi64>
  memref.copy %x, %y : memref<1000xi64> to memref<1000xi64>
  scf.for %outer = %c1 to %c7 step %c2 {
    scf.for %inner = %c0 to %c2 step %c1 {
      %first = memref.load %y[%c0] : memref<1000xi64>
      %step = arith.addi %outer, %inner : index
      %number = arith.index_cast %step : index to i64
      scf.forall (%i) in (1000) {
        %after = arith.addi %i, %c1 : index
        %from = arith.remui %after, %n : index
        %v = memref.load %y[%from] : memref<1000xi64>
        %a = arith.muli %first, %number : i64
        %b = arith.addi %v, %a : i64
        memref.store %b, %other[%i] : memref<1000xi64>
      }
      memref.copy %other, %y : memref<1000xi64> to memref<1000xi64>
    }
  }
  memref.dealloc %other : memref<1000xi64>
  %sum = scf.parallel (%i, %j) = (%c0, %c0) to (%n, %c2) step (%c2, %c1) init (%zero) -> i64 {
    %at = arith.addi %i, %j : index
    %v = memref.load %y[%at] : memref<1000xi64>
    scf.reduce(%v : i64) {
    ^bb0(%a: i64, %b: i64):
      %c = arith.addi %a, %b : i64
      scf.reduce.return %c : i64
    }
  }
  scf.forall (%i) in (1000) {
    %v = memref.load %y[%i] : memref<1000xi64>
    %d = arith.subi %v, %sum : i64
    memref.store %d, %y[%i] : memref<1000xi64>
  }
  kernel.return
}
