kernel.func @stencil(%x: memref<?x?xf32>) outs(%y: memref<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %fifth = arith.constant 0.2 : f32
  %rows = memref.dim %y, %c0 : memref<?x?xf32>
  %columns = memref.dim %y, %c1 : memref<?x?xf32>
  affine.parallel (%i, %j) = (0, 0) to (symbol(%rows), symbol(%columns)) {
    %centre = affine.load %x[%i + 1, %j + 1] : memref<?x?xf32>
    %north = affine.load %x[%i, %j + 1] : memref<?x?xf32>
    %south = affine.load %x[%i + 2, %j + 1] : memref<?x?xf32>
    %west = affine.load %x[%i + 1, %j] : memref<?x?xf32>
    %east = affine.load %x[%i + 1, %j + 2] : memref<?x?xf32>
    %a = arith.addf %centre, %north : f32
    %b = arith.addf %a, %south : f32
    %c = arith.addf %b, %west : f32
    %d = arith.addf %c, %east : f32
    %mean = arith.mulf %d, %fifth : f32
    affine.store %mean, %y[%i, %j] : memref<?x?xf32>
  }
  kernel.return
}

kernel.func @small(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  scf.forall (%i) in (%n) {
    %v = memref.load %x[%i] : memref<?xf32>
    %twice = arith.addf %v, %v : f32
    memref.store %twice, %y[%i] : memref<?xf32>
  }
  kernel.return
}
