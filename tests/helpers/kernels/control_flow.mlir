// Parallel loops within serial loops and branches, which test_gpu_threads.py calls.

!line = memref<?xf64>

// Sets each inner point to the mean of its neighbours, and gives the largest change.
func.func private @sweep(%from: !line, %to: !line) -> f64 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f64
  %half = arith.constant 0.5 : f64
  %n = memref.dim %from, %c0 : !line
  %last = arith.subi %n, %c1 : index
  %change = scf.parallel (%i) = (%c1) to (%last) step (%c1) init (%zero) -> f64 {
    %before = arith.subi %i, %c1 : index
    %after = arith.addi %i, %c1 : index
    %a = memref.load %from[%before] : !line
    %b = memref.load %from[%after] : !line
    %old = memref.load %from[%i] : !line
    %sum = arith.addf %a, %b : f64
    %new = arith.mulf %sum, %half : f64
    memref.store %new, %to[%i] : !line
    %difference = arith.subf %new, %old : f64
    %size = math.absf %difference : f64
    scf.reduce(%size : f64) {
    ^bb0(%one: f64, %other: f64):
      %most = arith.maximumf %one, %other : f64
      scf.reduce.return %most : f64
    }
  }
  return %change : f64
}

// Sweeps between two buffers until little changes.
kernel.func @converge(%x: !line, %tolerance: f64) outs(%y: !line, %sweeps: memref<i64>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %n = memref.dim %x, %c0 : !line
  %a = memref.alloc(%n) : !line
  %b = memref.alloc(%n) : !line
  memref.copy %x, %a : !line to !line
  memref.copy %x, %b : !line to !line
  %end:3 = scf.while (%from = %a, %to = %b, %count = %zero) : (!line, !line, i64) -> (!line, !line, i64) {
    %change = func.call @sweep(%from, %to) : (!line, !line) -> f64
    %next = arith.addi %count, %one : i64
    %goes_on = arith.cmpf ogt, %change, %tolerance : f64
    scf.condition(%goes_on) %to, %from, %next : !line, !line, i64
  } do {
  ^bb0(%from: !line, %to: !line, %count: i64):
    scf.yield %from, %to, %count : !line, !line, i64
  }
  memref.copy %end#0, %y : !line to !line
  memref.store %end#2, %sweeps[] : memref<i64>
  kernel.return
}

// The same with at most nine sweeps, which the host can count.
kernel.func @converge_within(%x: !line, %tolerance: f64) outs(%y: !line, %sweeps: memref<i64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %true = arith.constant true
  %n = memref.dim %x, %c0 : !line
  %new = memref.alloc(%n) : !line
  memref.copy %x, %y : !line to !line
  memref.copy %x, %new : !line to !line
  %end:2 = scf.for %trip = %c0 to %c9 step %c1 iter_args(%goes_on = %true, %count = %zero) -> (i1, i64) {
    %state:2 = scf.if %goes_on -> (i1, i64) {
      %change = func.call @sweep(%y, %new) : (!line, !line) -> f64
      memref.copy %new, %y : !line to !line
      %is_large = arith.cmpf ogt, %change, %tolerance : f64
      %next = arith.addi %count, %one : i64
      scf.yield %is_large, %next : i1, i64
    } else {
      scf.yield %goes_on, %count : i1, i64
    }
    scf.yield %state#0, %state#1 : i1, i64
  }
  memref.store %end#1, %sweeps[] : memref<i64>
  kernel.return
}

// to[i] = from[i + 1] + amount, around a ring.
func.func private @shift(%n: index, %from: !line, %to: !line, %amount: f64) {
  %c1 = arith.constant 1 : index
  scf.forall (%i) in (%n) {
    %after = arith.addi %i, %c1 : index
    %at = arith.remui %after, %n : index
    %v = memref.load %from[%at] : !line
    %w = arith.addf %v, %amount : f64
    memref.store %w, %to[%i] : !line
  }
  return
}

// Shifts by five of Fibonacci's numbers. It swaps two buffers, and each number replaces the other.
kernel.func @swaps(%x: !line) outs(%y: !line) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %one = arith.constant 1.0 : f64
  %n = memref.dim %x, %c0 : !line
  %own = memref.alloc(%n) : !line
  memref.copy %x, %y : !line to !line
  %end:4 = scf.for %trip = %c0 to %c5 step %c1
      iter_args(%from = %y, %to = %own, %a = %one, %b = %one) -> (!line, !line, f64, f64) {
    func.call @shift(%n, %from, %to, %b) : (index, !line, !line, f64) -> ()
    %sum = arith.addf %a, %b : f64
    scf.yield %to, %from, %sum, %a : !line, !line, f64, f64
  }
  func.call @shift(%n, %end#0, %end#1, %end#2) : (index, !line, !line, f64) -> ()
  memref.dealloc %own : !line
  kernel.return
}

// The loops overwrite the element that chose them.
kernel.func @branches(%x: !line, %case: index) outs(%y: !line, %chosen: memref<f64>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f64
  %ten = arith.constant 10.0 : f64
  %minus = arith.constant -100.0 : f64
  %n = memref.dim %x, %c0 : !line
  %own = memref.alloc(%n) : !line
  memref.copy %x, %y : !line to !line
  %amount, %latest = scf.index_switch %case -> f64, !line
  case 2 {
    %first = memref.load %y[%c0] : !line
    %is_positive = arith.cmpf ogt, %first, %zero : f64
    scf.if %is_positive {
      func.call @shift(%n, %x, %y, %minus) : (index, !line, !line, f64) -> ()
    } else {
      func.call @shift(%n, %x, %y, %ten) : (index, !line, !line, f64) -> ()
    }
    scf.yield %first, %y : f64, !line
  }
  case 5 {
    scf.yield %ten, %x : f64, !line
  }
  default {
    func.call @shift(%n, %y, %own, %ten) : (index, !line, !line, f64) -> ()
    scf.yield %minus, %own : f64, !line
  }
  %v = memref.load %latest[%c0] : !line
  %sum = arith.addf %v, %amount : f64
  memref.store %sum, %chosen[] : memref<f64>
  kernel.return
}

// Serial reads, writes and atomics between parallel loops, with bounds and a buffer's size from the data.
kernel.func @counted(%x: !line, %trips: index, %size: index) outs(%y: !line, %total: memref<f64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f64
  memref.copy %x, %y : !line to !line
  scf.for %trip = %c0 to %trips step %c1 {
    %own = memref.alloc(%size) : !line
    %cell = memref.alloca() : memref<2xf64>
    %first = memref.load %y[%c0] : !line
    %slot = arith.andi %trip, %c1 : index
    memref.store %first, %cell[%slot] : memref<2xf64>
    memref.store %one, %y[%c0] : !line
    %before = memref.atomic_rmw addf %one, %total[] : (f64, memref<f64>) -> f64
    scf.forall (%i) in (%size) {
      %v = memref.load %y[%i] : !line
      %kept = memref.load %cell[%slot] : memref<2xf64>
      %w = arith.addf %v, %kept : f64
      %sum = arith.addf %w, %first : f64
      memref.store %sum, %own[%i] : !line
    }
    scf.forall (%i) in (%size) {
      %end = arith.subi %size, %c1 : index
      %at = arith.subi %end, %i : index
      %v = memref.load %own[%at] : !line
      %w = arith.addf %v, %before : f64
      memref.store %w, %y[%i] : !line
    }
  }
  kernel.return
}

// Doubles a tensor until its sum passes a bound.
kernel.func @doubles(%x: tensor<?xf64>, %bound: f64) outs(%y: tensor<?xf64>) {
  %zero = arith.constant dense<0.0> : tensor<f64>
  %end = scf.while (%now = %x) : (tensor<?xf64>) -> tensor<?xf64> {
    %sums = linalg.reduce { arith.addf } ins(%now : tensor<?xf64>) outs(%zero : tensor<f64>) dimensions = [0]
    %sum = tensor.extract %sums[] : tensor<f64>
    %is_small = arith.cmpf olt, %sum, %bound : f64
    scf.condition(%is_small) %now : tensor<?xf64>
  } do {
  ^bb0(%now: tensor<?xf64>):
    %twice = arith.addf %now, %now : tensor<?xf64>
    scf.yield %twice : tensor<?xf64>
  }
  kernel.return %end : tensor<?xf64>
}

// Many threads that each did this would use up the device's heap.
kernel.func @heavy(%x: !line, %size: index) outs(%y: !line) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %x, %c0 : !line
  %has_room = arith.cmpi sgt, %size, %c1 : index
  scf.if %has_room {
    scf.forall (%i) in (%n) {
      %own = memref.alloc(%size) : !line
      %at = arith.remui %i, %size : index
      %v = memref.load %x[%i] : !line
      memref.store %v, %own[%at] : !line
      %w = memref.load %own[%at] : !line
      memref.store %w, %y[%i] : !line
    }
  }
  kernel.return
}
