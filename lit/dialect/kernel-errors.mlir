// RUN: hlolink-opt %s --split-input-file --verify-diagnostics

// Each case starts with the number of the constraint that it breaks, from dialect/ods/Constraints.td.

// C1
kernel.extern @k
func.func @f() {
  // expected-error @+1 {{result 0 must be a tensor of static shape}}
  %y = kernel.call @k() : () -> tensor<?xf32>
  return
}

// -----

// C4
kernel.extern @k
func.func @f(%t: !stablehlo.token) {
  // expected-error @+1 {{is pure, so it takes no token}}
  %u = kernel.call @k(%t) : (!stablehlo.token) -> !stablehlo.token
  return
}

// -----

// C5
kernel.extern @k
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{has no attribute 'sideeffect'}}
  %y = kernel.call @k(%x) {sideeffect} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C6
// expected-error @+1 {{expects 'library' to be non-empty UTF-8 with no NUL}}
kernel.extern @k {library = "a\00b"}

// -----

// C6
// expected-error @+1 {{expects 'symbol' to be non-empty UTF-8 with no NUL}}
kernel.extern @k {symbol = "\FF"}

// -----

// C7
kernel.extern @k
func.func @f() {
  // expected-error @+1 {{attribute 'side_effect' failed to satisfy constraint: flag}}
  kernel.call @k() {side_effect = 1} : () -> ()
  return
}

// -----

// C24
// expected-error @+1 {{has the unknown convention 'fortran'; expected hlolink or xla}}
kernel.extern @k {convention = "fortran"}

// -----

// C24
// expected-error @below {{has the unknown language 'rust'; expected c or c++ or cuda}}
kernel.source @k {language = "rust", text = "b"}

// -----

// C24
// expected-error @below {{has the unknown convention 'taichi'}}
kernel.extern @k {convention = "taichi"}

// -----

// C24
// expected-error @below {{has the unknown platform 'tpu'; expected cpu or cuda}}
kernel.binary @k {code = dense<[1, 2]> : tensor<2xui8>, platform = "tpu"}

// -----

// C25
// expected-error @below {{needs either 'file' or 'text'}}
kernel.source @k {file = "a.c", text = "b"}

// -----

// C26
// expected-error @below {{parameter 0 must be a ranked memref or tensor, or a number, got 'vector<4xf32>'}}
kernel.func @k(%x: vector<4xf32>) { kernel.return }

// -----

// C26
// expected-error @below {{parameter 1 must be a tensor, since another parameter is one}}
kernel.func @k(%x: tensor<4xf32>, %y: memref<4xf32>) { kernel.return }

// -----

// C44
// expected-error @below {{defines "-o", which is no C identifier}}
kernel.source @k {text = "?", defines = {"-o" = 1}}

// -----

// C44
// expected-error @below {{expects the macro A to be an integer, a flag or a string of one line}}
kernel.source @k {text = "?", defines = {A = "1\n#error"}}

// -----

// C45
// expected-error @below {{expects 'include_dirs' to list non-empty strings}}
kernel.source @k {text = "?", include_dirs = [1]}

// -----

// C45
// expected-error @below {{expects a library to be a name}}
kernel.source @k {text = "?", libraries = ["-Wl,-z"]}

// -----

// C45
// expected-error @below {{cannot link CUDA code with 'libraries'}}
kernel.source @k {text = "?", language = "cuda", libraries = ["m"]}

// -----

// C46
// expected-error @below {{expects 'generic' to be f32, f64, i32 or i64, got bf16}}
kernel.func @k(%x: bf16) attributes {generic = bf16} { kernel.return }

// -----

// C46
// expected-error @below {{is generic in f64, which no parameter has}}
kernel.func @k(%x: f32) attributes {generic = f64} { kernel.return }

// -----

// C47
// expected-error @below {{must return 1 tensors, got 0}}
kernel.func @k() outs(%y: tensor<4xf32>) { kernel.return }

// -----

// C47
// expected-error @below {{returns 'tensor<3xf32>' for result 0, which is 'tensor<4xf32>'}}
kernel.func @k(%x: tensor<3xf32>) outs(%y: tensor<4xf32>) { kernel.return %x : tensor<3xf32> }

// -----

// C26
// expected-error @below {{parameter 0 must be a ranked memref or tensor, got 'f32'}}
kernel.func @k() outs(%x: f32) { kernel.return }

// -----

// C26
// expected-error @below {{parameter 0 must have an element type that a tensor can have}}
kernel.func @k(%x: memref<index>) { kernel.return }

// -----

// C27
// expected-error @below {{has more 'num_outs' than parameters}}
"kernel.func"() <{sym_name = "k", num_outs = 1}> ({ kernel.return }) : () -> ()

// -----

// C27
// expected-error @below {{requires attribute 'num_outs'}}
"kernel.func"() <{sym_name = "k"}> ({ kernel.return }) : () -> ()

// -----

// C28
// expected-error @below {{needs a kernel for 'cpu' or for 'cuda'}}
kernel.variants @k

// -----

// C29
kernel.extern @k
func.func @f() {
  // expected-error @+1 {{calls the unknown kernel @missing}}
  kernel.call @missing() : () -> ()
  return
}

// -----

// C29
kernel.extern @k
func.func @f() {
  // expected-error @+1 {{calls @f, which is a 'func.func', not a kernel}}
  kernel.call @f() : () -> ()
  return
}

// -----

// C29
// expected-error @below {{names the unknown kernel @absent}}
kernel.variants @k {cpu = @absent}

// -----

// C29
// expected-error @below {{names @k, which has variants itself}}
kernel.variants @k {cpu = @k}

// -----

// C30
// expected-error @below {{expects 'code' to be compiled code}}
kernel.binary @k {code = dense<[1, 2]> : tensor<2xi32>, platform = "cpu"}

// -----

// C30
// expected-error @below {{attribute 'code' failed to satisfy constraint: compiled code, as a dense list of ui8}}
kernel.binary @k {code = "text", platform = "cpu"}

// -----

// C31
kernel.extern @k
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{constant 1 must be a number, a dense tensor or an array, got "two"}}
  %y = kernel.call @k(%x) {constants = [1, "two"]} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C31
kernel.extern @k
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{constant 0 has the unsupported element type 'index'}}
  %y = kernel.call @k(%x) {constants = [1 : index]} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C32
kernel.extern @k
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{expects 1 operand layouts, got 0}}
  %y = kernel.call @k(%x) {operand_layouts = []} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C32
kernel.extern @k
func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{result layout 0 must list each of 2 dimensions once, got [0, 0]}}
  %y = kernel.call @k(%x) {result_layouts = [[0, 0]]} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

// C33
kernel.extern @k
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{must be a [result, operand] pair}}
  %y = kernel.call @k(%x) {aliases = [0]} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C33
kernel.extern @k
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{alias [0, 1] names operand 1, but there are 1}}
  %y = kernel.call @k(%x) {aliases = [[0, 1]]} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C33
kernel.extern @k
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{joins different types, 'tensor<4xi32>' and 'tensor<4xf32>'}}
  %y = kernel.call @k(%x) {aliases = [[0, 0]]} : (tensor<4xf32>) -> tensor<4xi32>
  return
}

// -----

// C33
kernel.extern @k
func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{joins different layouts, [1, 0] and [0, 1]}}
  %y = kernel.call @k(%x) {aliases = [[0, 0]], operand_layouts = [[0, 1]]} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

// C33
kernel.extern @k
func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{reuses a result or an operand of an earlier alias}}
  %y = kernel.call @k(%x) {aliases = [[0, 0], [0, 0]]} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

// C34
kernel.extern @k
func.func @main() {
  // expected-error @below {{expects 3 grid sizes, got 2}}
  kernel.call @k() {grid = [1, 2]} : () -> ()
  return
}

// -----

// C34
kernel.extern @k
func.func @main() {
  // expected-error @below {{expects 'block' to list sizes}}
  kernel.call @k() {block = [1, 1, -1]} : () -> ()
  return
}

// -----

// C34
kernel.extern @k
func.func @main() {
  // expected-error @below {{expects 'shared_bytes' to be a size}}
  kernel.call @k() {shared_bytes = -1} : () -> ()
  return
}

// -----

// C34
kernel.extern @k
func.func @f() {
  // expected-error @+1 {{attribute 'grid' failed to satisfy constraint: list of 3 sizes}}
  kernel.call @k() {grid = 1} : () -> ()
  return
}
