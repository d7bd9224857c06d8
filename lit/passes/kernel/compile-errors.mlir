// RUN: hlolink-opt %s --split-input-file --kernel-compile --verify-diagnostics

kernel.func @k(%x: memref<?xf64>) outs(%y: memref<?xf32>) {
  kernel.return
}
func.func @main(%x: tensor<4xf32>) {
  // expected-error @below {{input 0 is 'tensor<4xf32>', but @k takes 'memref<?xf64>'}}
  %y = kernel.call @k(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

kernel.func @k(%x: memref<?xf32>) outs(%y: memref<5xf32>) {
  kernel.return
}
func.func @main(%x: tensor<4xf32>) {
  // expected-error @below {{result 0 is 'tensor<4xf32>', but @k takes 'memref<5xf32>'}}
  %y = kernel.call @k(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

kernel.func @k() {
  kernel.return
}
func.func @main(%x: tensor<4xf32>) {
  // expected-error @below {{has 1 inputs, but @k takes 0}}
  %y = kernel.call @k(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

kernel.func @k(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  // expected-error @below {{input 0 is read-only}}
  memref.copy %y, %x : memref<?xf32> to memref<?xf32>
  kernel.return
}
func.func @main(%x: tensor<4xf32>) {
  %y = kernel.call @k(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

kernel.func @k(%x: memref<?xf32>) outs(%y: memref<?xf32>) {
  // expected-error @below {{cannot compile @k for (tensor<4xf32>) -> (tensor<5xf32>): 'linalg.copy' op inferred}}
  linalg.copy ins(%x : memref<?xf32>) outs(%y : memref<?xf32>)
  kernel.return
}
func.func @main(%x: tensor<4xf32>) {
  %y = kernel.call @k(%x) : (tensor<4xf32>) -> tensor<5xf32>
  return
}

// -----

kernel.func @k() {
  // expected-error @below {{'stablehlo.constant' op cannot be in a kernel.func; its dialects are affine}}
  %c = stablehlo.constant dense<1> : tensor<i32>
  kernel.return
}
func.func @main() {
  kernel.call @k() : () -> ()
  return
}

// -----

kernel.func @k() {
  // expected-error @below {{gives a 'vector<[4]xi32>'}}
  %c = arith.constant dense<1> : vector<[4]xi32>
  kernel.return
}
func.func @main() {
  kernel.call @k() : () -> ()
  return
}

// -----

kernel.func @k() {
  // expected-error @below {{'vector.print' op cannot be in a kernel.func}}
  vector.print str "hello"
  kernel.return
}
func.func @main() {
  kernel.call @k() : () -> ()
  return
}

// -----

func.func private @elsewhere()
kernel.func @k() {
  // expected-error @below {{uses @elsewhere, which has no body}}
  func.call @elsewhere() : () -> ()
  kernel.return
}
func.func @main() {
  kernel.call @k() : () -> ()
  return
}

// -----

func.func private @again() {
  func.call @again() : () -> ()
  return
}
kernel.func @k() {
  // expected-error @below {{is recursive}}
  func.call @again() : () -> ()
  kernel.return
}
func.func @main() {
  kernel.call @k() : () -> ()
  return
}

// -----

kernel.func @k(%x: memref<f8E5M2>) outs(%y: memref<f32>) {
  %v = memref.load %x[] : memref<f8E5M2>
  // expected-error @below {{cannot compile @k}}
  %w = arith.extf %v : f8E5M2 to f32
  memref.store %w, %y[] : memref<f32>
  kernel.return
}
func.func @main(%x: tensor<f8E5M2>) {
  %y = kernel.call @k(%x) : (tensor<f8E5M2>) -> tensor<f32>
  return
}

// -----

kernel.func @k() outs(%y: memref<8xi1>) {
  %c0 = arith.constant 0 : index
  %v = arith.constant dense<true> : vector<8xi1>
  // expected-error @below {{would pack eight i1 into a byte}}
  vector.store %v, %y[%c0] : memref<8xi1>, vector<8xi1>
  kernel.return
}
func.func @main() {
  %y = kernel.call @k() : () -> tensor<8xi1>
  return
}

// -----

// expected-error @below {{cannot read}}
kernel.source @k {file = "absent.c"}
func.func @main() {
  kernel.call @k() : () -> ()
  return
}

// -----

// expected-error @below {{is for cuda, but the module is lowered for cpu}}
kernel.source @k {language = "cuda", text = "?"}
func.func @main() {
  kernel.call @k() : () -> ()
  return
}

// -----

// expected-error @below {{has no readable 'metadata.tcb'}}
kernel.taichi @k {path = "absent"}
func.func @main() {
  kernel.call @k() : () -> ()
  return
}

// -----

kernel.extern @gpu
kernel.variants @k {cuda = @gpu}
func.func @main() {
  // expected-error @below {{calls @k, which has no variant for cpu}}
  kernel.call @k() : () -> ()
  return
}

// -----

kernel.func @k() outs(%y: memref<?xi64>) {
  %c1 = arith.constant 1 : index
  // expected-error @below {{asks for dimension 1 of a memref that has 1}}
  %n = memref.dim %y, %c1 : memref<?xi64>
  %v = arith.index_cast %n : index to i64
  memref.store %v, %y[%c1] : memref<?xi64>
  kernel.return
}
func.func @main() {
  %y = kernel.call @k() : () -> tensor<2xi64>
  return
}
