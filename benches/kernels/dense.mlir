// Dense bodies. Each is generic, so that one text serves f32 and f64.

#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#left = affine_map<(i, j, k) -> (i, k)>
#turned = affine_map<(i, j, k) -> (j, k)>
#result = affine_map<(i, j, k) -> (i, j)>

kernel.func @exp_tanh(%x: memref<?xf64>) outs(%y: memref<?xf64>) attributes {generic = f64} {
  linalg.map ins(%x : memref<?xf64>) outs(%y : memref<?xf64>) (%v: f64, %old: f64) {
    %exp = math.exp %v : f64
    %tanh = math.tanh %v : f64
    %product = arith.mulf %exp, %tanh : f64
    linalg.yield %product : f64
  }
  kernel.return
}

kernel.func @sin_log(%x: memref<?xf64>) outs(%y: memref<?xf64>) attributes {generic = f64} {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf64>
  scf.forall (%i) in (%n) {
    %v = memref.load %x[%i] : memref<?xf64>
    %size = math.absf %v : f64
    %log = math.log1p %size : f64
    %sin = math.sin %v : f64
    %product = arith.mulf %sin, %log : f64
    memref.store %product, %y[%i] : memref<?xf64>
  }
  kernel.return
}

kernel.func @matmul(%a: memref<?x?xf64>, %b: memref<?x?xf64>) outs(%c: memref<?x?xf64>) attributes {generic = f64} {
  linalg.matmul ins(%a, %b : memref<?x?xf64>, memref<?x?xf64>) outs(%c : memref<?x?xf64>)
  kernel.return
}

kernel.func @transposed(%a: memref<?x?xf64>, %b: memref<?x?xf64>) outs(%c: memref<?x?xf64>) attributes {generic = f64} {
  linalg.matmul indexing_maps = [#left, #turned, #result]
      ins(%a, %b : memref<?x?xf64>, memref<?x?xf64>) outs(%c : memref<?x?xf64>)
  kernel.return
}

kernel.func @batched(%a: memref<?x?x?xf64>, %b: memref<?x?x?xf64>) outs(%c: memref<?x?x?xf64>) attributes {generic = f64} {
  linalg.batch_matmul ins(%a, %b : memref<?x?x?xf64>, memref<?x?x?xf64>) outs(%c : memref<?x?x?xf64>)
  kernel.return
}

// The textbook's loops. With no fastmath flags, each sum keeps its order and its roundings.
kernel.func @in_scf(%a: memref<?x?xf64>, %b: memref<?x?xf64>) outs(%c: memref<?x?xf64>) attributes {generic = f64} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f64
  %rows = memref.dim %c, %c0 : memref<?x?xf64>
  %columns = memref.dim %c, %c1 : memref<?x?xf64>
  %terms = memref.dim %a, %c1 : memref<?x?xf64>
  scf.forall (%i, %j) in (%rows, %columns) {
    %total = scf.for %k = %c0 to %terms step %c1 iter_args(%sum = %zero) -> f64 {
      %left = memref.load %a[%i, %k] : memref<?x?xf64>
      %right = memref.load %b[%k, %j] : memref<?x?xf64>
      %product = arith.mulf %left, %right : f64
      %next = arith.addf %sum, %product : f64
      scf.yield %next : f64
    }
    memref.store %total, %c[%i, %j] : memref<?x?xf64>
  }
  kernel.return
}

// softmax(q k' / 8) v
kernel.func @attention(%q: tensor<?x?xf64>, %k: tensor<?x?xf64>, %v: tensor<?x?xf64>) outs(%y: tensor<?x?xf64>)
    attributes {generic = f64} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f64
  %eighth = arith.constant 0.125 : f64
  %n = tensor.dim %q, %c0 : tensor<?x?xf64>
  %square = tensor.empty(%n, %n) : tensor<?x?xf64>
  %zeros = linalg.fill ins(%zero : f64) outs(%square : tensor<?x?xf64>) -> tensor<?x?xf64>
  %scores = linalg.matmul indexing_maps = [#left, #turned, #result]
      ins(%q, %k : tensor<?x?xf64>, tensor<?x?xf64>) outs(%zeros : tensor<?x?xf64>) -> tensor<?x?xf64>
  %scaled = linalg.map ins(%scores : tensor<?x?xf64>) outs(%square : tensor<?x?xf64>) (%score: f64, %old: f64) {
    %part = arith.mulf %score, %eighth : f64
    linalg.yield %part : f64
  }
  %weights = linalg.softmax dimension(1) ins(%scaled : tensor<?x?xf64>) outs(%square : tensor<?x?xf64>) -> tensor<?x?xf64>
  %mixed = linalg.matmul ins(%weights, %v : tensor<?x?xf64>, tensor<?x?xf64>) outs(%y : tensor<?x?xf64>) -> tensor<?x?xf64>
  kernel.return %mixed : tensor<?x?xf64>
}

// Normalises each row, takes its second differences, and sums their squares.
kernel.func @chain(%x: tensor<1024x1024xf64>) outs(%y: tensor<1024xf64>) attributes {generic = f64} {
  %zero = arith.constant 0.0 : f64
  %two = arith.constant 2.0 : f64
  %count = arith.constant 1024.0 : f64
  %column = tensor.empty() : tensor<1024xf64>
  %zeros = linalg.fill ins(%zero : f64) outs(%column : tensor<1024xf64>) -> tensor<1024xf64>
  %sums = linalg.reduce {arith.addf} ins(%x : tensor<1024x1024xf64>) outs(%zeros : tensor<1024xf64>) dimensions = [1]
  %whole = tensor.empty() : tensor<1024x1024xf64>
  %centred = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x, %sums : tensor<1024x1024xf64>, tensor<1024xf64>) outs(%whole : tensor<1024x1024xf64>) {
  ^bb0(%v: f64, %sum: f64, %old: f64):
    %mean = arith.divf %sum, %count : f64
    %off = arith.subf %v, %mean : f64
    linalg.yield %off : f64
  } -> tensor<1024x1024xf64>
  %squares = linalg.reduce ins(%centred : tensor<1024x1024xf64>) outs(%zeros : tensor<1024xf64>) dimensions = [1]
      (%v: f64, %sum: f64) {
    %square = arith.mulf %v, %v : f64
    %next = arith.addf %sum, %square : f64
    linalg.yield %next : f64
  }
  %normal = linalg.generic {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}
      ins(%centred, %squares : tensor<1024x1024xf64>, tensor<1024xf64>) outs(%whole : tensor<1024x1024xf64>) {
  ^bb0(%v: f64, %sum: f64, %old: f64):
    %variance = arith.divf %sum, %count : f64
    %scale = math.rsqrt %variance : f64
    %scaled = arith.mulf %v, %scale : f64
    linalg.yield %scaled : f64
  } -> tensor<1024x1024xf64>
  %west = tensor.extract_slice %normal[0, 0] [1024, 1022] [1, 1] : tensor<1024x1024xf64> to tensor<1024x1022xf64>
  %here = tensor.extract_slice %normal[0, 1] [1024, 1022] [1, 1] : tensor<1024x1024xf64> to tensor<1024x1022xf64>
  %east = tensor.extract_slice %normal[0, 2] [1024, 1022] [1, 1] : tensor<1024x1024xf64> to tensor<1024x1022xf64>
  %inner = tensor.empty() : tensor<1024x1022xf64>
  %bends = linalg.map ins(%west, %here, %east : tensor<1024x1022xf64>, tensor<1024x1022xf64>, tensor<1024x1022xf64>)
      outs(%inner : tensor<1024x1022xf64>) (%w: f64, %h: f64, %e: f64, %old: f64) {
    %sides = arith.addf %w, %e : f64
    %twice = arith.mulf %h, %two : f64
    %bend = arith.subf %sides, %twice : f64
    linalg.yield %bend : f64
  }
  %energy = linalg.reduce ins(%bends : tensor<1024x1022xf64>) outs(%y : tensor<1024xf64>) dimensions = [1]
      (%v: f64, %sum: f64) {
    %square = arith.mulf %v, %v : f64
    %next = arith.addf %sum, %square : f64
    linalg.yield %next : f64
  }
  kernel.return %energy : tensor<1024xf64>
}
