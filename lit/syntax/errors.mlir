// RUN: hlolink-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{'stablehlo.invented' has no custom form that hlolink knows; print the module in generic form}}
  %y = stablehlo.invented %x : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{has only the generic form, "stablehlo.sort"(...)}}
  %y = stablehlo.sort %x : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{is not in hlolink's mpi dialect, which works on tensors and replaces upstream MLIR's}}
  %y = mpi.comm_world : !mpi.comm
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected ', dims ='}}
  %y = stablehlo.transpose %x : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected ',' or ']'}}
  %y = stablehlo.transpose %x, dims = [0 1] : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected a 64-bit integer}}
  %y = stablehlo.iota dim = 9223372036854775808 : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected a 32-bit integer}}
  %y = stablehlo.get_tuple_element %x[4294967296] : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected a keyword}}
  %y = stablehlo.compare 1, %x, %x : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected 'true' or 'false'}}
  %y = stablehlo.cholesky %x, lower = yes : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected a string}}
  %y = stablehlo.einsum %x, config = 1 : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{has 2 operands, but 1 operand types}}
  %y = stablehlo.add %x, %x : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected a function type}}
  %y = stablehlo.reshape %x : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected a tensor of complex numbers or a function type}}
  %y = stablehlo.complex %x, %x : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected a tensor of elements}}
  %y = stablehlo.constant 1.0 : f32
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected a format such as e5m10}}
  %y = stablehlo.reduce_precision %x, format = half : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected 'applies' with one ranked input and a commutative op}}
  %y = stablehlo.reduce(%x init: %x) applies stablehlo.subtract across dimensions = [] : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected one of stride, pad, lhs_dilate, rhs_dilate, reverse}}
  %y = stablehlo.convolution(%x) dim_numbers = [b]x[i]->[b], window = {step = []}
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected a pair of integers}}
  %y = stablehlo.convolution(%x) dim_numbers = [b]x[i]->[b], window = {pad = [[1]]}
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected an opening bracket}}
  %y = sdy.reshard %x : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{met an unexpected token}}
  %y = sdy.reshard %x <%x> : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected one of NONE, FORWARD, BACKWARD, BOTH}}
  %y = sdy.propagation_barrier %x allowed_direction=UP : tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{expected a result for each of its inits}}
  %y = chlo.scan() inits (%x) dimension=0 {} : (tensor<f32>) -> ()
  return
}

// -----

#sharding = #sdy.sharding<@mesh, []>
// expected-error @+1 {{hlolink cannot expand the alias #sharding here; spell it out}}
module attributes {a.b = #sdy.sharding_per_value<[#sharding]>} {}
