// What check.py calls, besides the bodies in tests/helpers/kernels.

kernel.extern @duplicate
// BrainPy's convention holds a path, and check.py builds the module in its working folder.
kernel.taichi @taichi {path = "/proc/self/cwd/aot"}
kernel.source @counts_in_cuda {language = "cuda", file = "kernels.cu", symbol = "histogram"}
kernel.source @counts_in_c {symbol = "counts", convention = "xla",
  text = "void counts(int *y, int **in) { for (int i = 0; i < *in[1]; i++) y[in[0][i]]++; }"}
kernel.variants @counts {cpu = @counts_in_c, cuda = @counts_in_cuda}

kernel.func @twice(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  linalg.add ins(%x, %x : memref<?xf32>, memref<?xf32>) outs(%y : memref<?xf32>)
  kernel.return
}

kernel.func @sine(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  linalg.map { math.sin } ins(%x : memref<?xf32>) outs(%y : memref<?xf32>)
  kernel.return
}
