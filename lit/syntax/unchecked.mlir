// What jaxlib cannot judge. tests/dialect/test_syntax.py covers the rest of the grammar.

// RUN: hlolink-opt %s | FileCheck %s
// RUN: hlolink-opt %s --emit-bytecode | hlolink-opt | hlolink-opt | FileCheck %s

// CHECK-LABEL: @quantized
// CHECK: "stablehlo.constant"() <{value = dense<3> : tensor<i8>}> : () -> tensor<!quant.uniform<i8:f32, 5.000000e-01:1>>
// CHECK: stablehlo.uniform_dequantize %c{{.*}} : (tensor<!quant.uniform<i8:f32, 5.000000e-01:1>>) -> tensor<f32>
func.func @quantized() {
  %q = stablehlo.constant() {value = dense<3> : tensor<i8>} : () -> tensor<!quant.uniform<i8:f32, 0.5:1>>
  %x = stablehlo.uniform_dequantize %q : (tensor<!quant.uniform<i8:f32, 0.5:1>>) -> tensor<f32>
  return
}

// An op that its custom form cannot say in full keeps the generic one.
// CHECK-LABEL: @misfits
// CHECK: "stablehlo.transpose"(%arg0) : (tensor<f32>) -> tensor<f32>
// CHECK: "stablehlo.transpose"(%arg0) <{permutation = dense<> : tensor<0xi64>}>
// CHECK: "stablehlo.create_token"(%arg0)
// CHECK: "stablehlo.while"(%arg0) : (tensor<f32>) -> tensor<f32>
func.func @misfits(%x: tensor<f32>) {
  %0 = "stablehlo.transpose"(%x) : (tensor<f32>) -> tensor<f32>
  %1 = "stablehlo.transpose"(%x) {permutation = dense<> : tensor<0xi64>} : (tensor<f32>) -> tensor<f32>
  %2 = "stablehlo.create_token"(%x) : (tensor<f32>) -> !stablehlo.token
  %3 = "stablehlo.while"(%x) : (tensor<f32>) -> tensor<f32>
  return
}

// CHECK-LABEL: @from_a_newer_stablehlo
// CHECK: "stablehlo.invented"(%arg0) <{mode = #stablehlo<invented FAST>}>
// CHECK: stablehlo.abs %arg0 {invented = 1 : i64} : tensor<f32>
func.func @from_a_newer_stablehlo(%x: tensor<f32>) {
  %0 = "stablehlo.invented"(%x) <{mode = #stablehlo<invented FAST>}> : (tensor<f32>) -> tensor<f32>
  %1 = "stablehlo.abs"(%x) <{invented = 1}> : (tensor<f32>) -> tensor<f32>
  return
}
