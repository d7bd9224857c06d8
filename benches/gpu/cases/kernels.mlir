// What the cases call, besides the bodies in tests/helpers/kernels.

kernel.extern @duplicate {library = "libduplicate.so"}
// BrainPy's convention holds a path, and the case builds the module in its working folder.
kernel.taichi @taichi {path = "/proc/self/cwd/aot"}
kernel.source @counts {language = "cuda", file = "kernels.cu", symbol = "histogram"}

kernel.func @twice(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  linalg.add ins(%x, %x : memref<?xf32>, memref<?xf32>) outs(%y : memref<?xf32>)
  kernel.return
}

kernel.func @twice_rows(%x: memref<?x?xf32>) outs(%y: memref<?x?xf32>) {
  linalg.add ins(%x, %x : memref<?x?xf32>, memref<?x?xf32>) outs(%y : memref<?x?xf32>)
  kernel.return
}

kernel.func @twice_if_positive(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %first = memref.load %x[%c0] : memref<?xf32>
  %is_positive = arith.cmpf ogt, %first, %zero : f32
  scf.if %is_positive {
    linalg.add ins(%x, %x : memref<?xf32>, memref<?xf32>) outs(%y : memref<?xf32>)
  }
  kernel.return
}

kernel.func @sine(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  linalg.map { math.sin } ins(%x : memref<?xf32>) outs(%y : memref<?xf32>)
  kernel.return
}

kernel.func @dot(%a: memref<?xf64>, %b: memref<?xf64>) outs(%c: memref<f64>) {
  linalg.dot ins(%a, %b : memref<?xf64>, memref<?xf64>) outs(%c : memref<f64>)
  kernel.return
}
