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

// -----

kernel.func @k(%x: memref<2xf64>) outs(%y: memref<2xf64>) attributes {generic = f64} {
  kernel.return
}
func.func @main(%x: tensor<2xi32>) {
  // expected-error @below {{in which f64 stands for f16, bf16, f32 or f64}}
  %y = kernel.call @k(%x) : (tensor<2xi32>) -> tensor<2xi32>
  return
}

// -----

kernel.func @k(%x: memref<2xf64>) outs(%y: memref<2xf64>) attributes {generic = f64} {
  kernel.return
}
func.func @main(%x: tensor<2xbf16>) {
  // expected-error @below {{result 0 is 'tensor<2xf32>', but @k takes 'memref<2xf64>', in which f64 is now bf16}}
  %y = kernel.call @k(%x) : (tensor<2xbf16>) -> tensor<2xf32>
  return
}

// -----

kernel.func @k(%x: memref<2xf32>) outs(%y: memref<2xf32>) attributes {generic = f32} {
  // expected-error @below {{has 0.1 with only the digits of f32}}
  %c = arith.constant 0.1 : f32
  kernel.return
}
func.func @main(%x: tensor<2xf64>) {
  %y = kernel.call @k(%x) : (tensor<2xf64>) -> tensor<2xf64>
  return
}

// -----

kernel.func @k(%x: memref<2xi64>) outs(%y: memref<2xi64>) attributes {generic = i64} {
  // expected-error @below {{has 300, which i8 cannot hold}}
  %c = arith.constant 300 : i64
  kernel.return
}
func.func @main(%x: tensor<2xi8>) {
  %y = kernel.call @k(%x) : (tensor<2xi8>) -> tensor<2xi8>
  return
}

// -----

kernel.func @k(%x: memref<2xf32>) outs(%y: memref<2xf32>) attributes {generic = f32} {
  %c = arith.constant 1.0 : f32
  // expected-error @below {{'arith.bitcast' op operand type 'f16' and result type 'i32' are cast incompatible}}
  %bits = arith.bitcast %c : f32 to i32
  kernel.return
}
func.func @main(%x: tensor<2xf16>) {
  %y = kernel.call @k(%x) : (tensor<2xf16>) -> tensor<2xf16>
  return
}

// -----

// expected-error @below {{it returns 'tensor<2xf32>' for result 0}}
kernel.func @k(%x: tensor<?xf32>) outs(%y: tensor<?xf32>) {
  kernel.return %x : tensor<?xf32>
}
func.func @main(%x: tensor<2xf32>) {
  %y = kernel.call @k(%x) : (tensor<2xf32>) -> tensor<3xf32>
  return
}
