// A use of each of StableHLO's custom forms. test_syntax.py has jaxlib judge every case.

!t = tensor<2x3xf32>
!i = tensor<2x3xi32>
!c = tensor<2x3xcomplex<f32>>
func.func @elementwise(%x: !t, %i: !i, %p: tensor<2x3xi1>, %s: tensor<f32>, %d: tensor<?x3xf32>) {
  %0 = stablehlo.abs %x : !t
  %1 = stablehlo.add %x, %d : (!t, tensor<?x3xf32>) -> !t
  %2 = stablehlo.clamp %s, %x, %s : (tensor<f32>, !t, tensor<f32>) -> !t
  %3 = stablehlo.convert %x : (!t) -> tensor<2x3xf8E4M3FN>
  %4 = stablehlo.convert %x : (!t) -> tensor<2x3xui4>
  %5 = stablehlo.complex %x, %x : !c
  %6 = stablehlo.complex %x, %d : (!t, tensor<?x3xf32>) -> !c
  %7 = stablehlo.real %5 : (!c) -> !t
  %8 = stablehlo.select %p, %x, %x : tensor<2x3xi1>, !t
  %9 = stablehlo.select %p, %x, %d : (tensor<2x3xi1>, !t, tensor<?x3xf32>) -> !t
  %10 = stablehlo.compare  LT, %x, %x,  TOTALORDER : (!t, !t) -> tensor<2x3xi1>
  %11 = stablehlo.compare "NE", %i, %i {a.b} : (!i, !i) -> tensor<2x3xi1>
  %12 = stablehlo.is_finite %x : (!t) -> tensor<2x3xi1>
  %13 = stablehlo.bitcast_convert %x : (!t) -> !i
  %14 = stablehlo.reduce_precision %x, format = e5m10 : !t
  %15 = stablehlo.exponential %x {result_accuracy = #stablehlo.result_accuracy<ulps = 2,
    mode = #stablehlo.result_accuracy_mode<TOLERANCE>>} : !t
  %16 = stablehlo.count_leading_zeros %i : !i
  return
}

// -----

!t = tensor<2x3xf32>
!n = tensor<2xi32>
#swap = array<i64: 1, 0>
func.func @shapes(%x: !t, %s: tensor<f32>, %k: tensor<i32>, %n: !n) {
  %0 = stablehlo.broadcast %x, sizes = [4] : (!t) -> tensor<4x2x3xf32>
  %1 = stablehlo.broadcast_in_dim %s, dims = [] : (tensor<f32>) -> !t
  %2 = stablehlo.concatenate %x, %x, dim = 1 : (!t, !t) -> tensor<2x6xf32>
  %3 = stablehlo.iota dim = 1 : !t
  %4 = stablehlo.pad %x, %s, low = [-1, 0], high = [1, 0], interior = [0, 1] : (!t, tensor<f32>) -> tensor<2x5xf32>
  %5 = stablehlo.reshape %x : (!t) -> tensor<6xf32>
  %6 = stablehlo.reverse %x, dims = [0] : !t
  %7 = stablehlo.slice %x [0:1, 0:3:2] : (!t) -> tensor<1x2xf32>
  %8 = stablehlo.slice %s [] : (tensor<f32>) -> tensor<f32>
  %9 = stablehlo.transpose %x, dims = #swap : (!t) -> tensor<3x2xf32>
  %10 = stablehlo.dynamic_slice %x, %k, %k, sizes = [1, 1] : (!t, tensor<i32>, tensor<i32>) -> tensor<1x1xf32>
  %11 = stablehlo.dynamic_update_slice %x, %10, %k, %k : (!t, tensor<1x1xf32>, tensor<i32>, tensor<i32>) -> !t
  %12 = stablehlo.dynamic_iota %n, dim = 0 : (!n) -> tensor<?x?xf32>
  %13 = stablehlo.dynamic_reshape %x, %n : (!t, !n) -> tensor<?x?xf32>
  %14 = stablehlo.dynamic_broadcast_in_dim %x, %n, dims = [0, 1] {known_expanding_dimensions = array<i64>} : (!t, !n) -> tensor<?x?xf32>
  %15 = stablehlo.dynamic_pad %x, %s, %n, %n, %n : (!t, tensor<f32>, !n, !n, !n) -> tensor<?x?xf32>
  %16 = stablehlo.real_dynamic_slice %x, %n, %n, %n : (!t, !n, !n, !n) -> tensor<?x?xf32>
  %17 = stablehlo.set_dimension_size %x, %k, dim = 0 : (!t, tensor<i32>) -> tensor<?x3xf32, #stablehlo.type_extensions<bounds=[2, ?]>>
  %18 = stablehlo.get_dimension_size %17, dim = 0 : (tensor<?x3xf32, #stablehlo.bounds<2,?>>) -> tensor<i32>
  return
}

// -----

!m = tensor<3x3xf32>
!b = tensor<2x3x3xf32>
func.func @algebra(%m: !m, %b: !b, %s: tensor<f32>, %state: tensor<2xui64>) {
  %0 = stablehlo.dot %m, %m, precision = [HIGH, DEFAULT] : (!m, !m) -> !m
  %1 = stablehlo.dot_general %b, %b, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (!b, !b) -> !b
  %2 = stablehlo.dot_general %s, %s, contracting_dims = [] x [], precision = [] : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %3 = stablehlo.dot_general %m, %m, contracting_dims = [1] x [0], algorithm = <lhs_precision_type = tf32,
    rhs_precision_type = tf32, accumulation_type = f32, lhs_component_count = 1, rhs_component_count = 1,
    num_primitive_operations = 1, allow_imprecise_accumulation = false> : (!m, !m) -> !m
  %4 = "stablehlo.dot_general"(%m, %m) {dot_dimension_numbers = #stablehlo.dot<
    rhs_contracting_dimensions=[0],
    lhs_contracting_dimensions=[1]
  >} : (!m, !m) -> !m
  %5 = stablehlo.cholesky %m, lower = true : !m
  %6 = stablehlo.einsum %m, %m, config = "ab,bc->ac" : (!m, !m) -> !m
  %7 = stablehlo.unary_einsum %m, config = "ab->ba" : (!m) -> !m
  %8 = stablehlo.fft %m, type = RFFT, length = [3] : (!m) -> tensor<3x2xcomplex<f32>>
  %9 = stablehlo.convolution(%b, %b) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
    window = {pad = [[1, -1]], stride = [1], lhs_dilate = [1], rhs_dilate = [1], reverse = [2],}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (!b, !b) -> tensor<2x2x3xf32>
  %10 = stablehlo.convolution(%m, %m) dim_numbers = [b, f]x[i, o]->[b, f], window = {pad = []}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (!m, !m) -> !m
  %shape = stablehlo.constant dense<3> : tensor<2xi64>
  %11 = stablehlo.rng %s, %s, %shape, distribution = NORMAL : (tensor<f32>, tensor<f32>, tensor<2xi64>) -> !m
  %12:2 = stablehlo.rng_bit_generator %state, algorithm = THREE_FRY : (tensor<2xui64>) -> (tensor<2xui64>, tensor<4xui32>)
  return
}

// -----

!s = tensor<f32>
!v = tensor<4xf32>
func.func @regions(%x: !v, %z: !s, %p: tensor<i1>) {
  %0 = stablehlo.reduce(%x init: %z) applies stablehlo.add across dimensions = [0] {a.b} : (!v, !s) -> !s loc("sum")
  %1 = stablehlo.reduce(%x init: %z) across dimensions = [0] : (!v, !s) -> !s
    reducer(%a: !s loc("a"), %b: !s) {
    %r = stablehlo.maximum %b, %a : !s
    stablehlo.return %r : !s
  }
  %2:2 = stablehlo.reduce(%x init: %z), (%x init: %0) across dimensions = [0] : (!v, !v, !s, !s) -> (!s, !s)
    reducer(%a: !s, %b: !s) (%c: !s, %d: !s) {
    stablehlo.return %b, %c : !s, !s
  }
  %3:2 = stablehlo.while(%a = %z, %b = %x) : !s, !v attributes {a.b}
  cond {
    stablehlo.return %p : tensor<i1>
  } do {
    stablehlo.while()
    cond {
      stablehlo.return %p : tensor<i1>
    } do {
      stablehlo.return
    }
    %c = "stablehlo.if"(%p) ({
      stablehlo.return %a : !s
    }, {
      "stablehlo.return"(%z) : (!s) -> ()
    }) : (tensor<i1>) -> !s
    stablehlo.return %c, %b : !s, !v
  }
  return
}

// -----

!s = tensor<f32>
func.func private @"a name"(%x: !s) -> !s {
  return %x : !s
}
func.func @plumbing(%x: !s) {
  %0 = stablehlo.create_token : !stablehlo.token
  %1 = stablehlo.after_all %0, %0 : !stablehlo.token
  %2 = stablehlo.after_all : !stablehlo.token
  %3 = stablehlo.tuple %x, %0 : tuple<!s, !stablehlo.token>
  %4 = stablehlo.tuple : tuple<>
  %5 = stablehlo.get_tuple_element %3[1] : (tuple<!s, !stablehlo.token>) -> !stablehlo.token
  %6:2 = stablehlo.optimization_barrier {a.b} %x, %0 : !s, !stablehlo.token
  stablehlo.optimization_barrier()
  %7 = stablehlo.replica_id : tensor<ui32>
  stablehlo.custom_call @"größe $1"() {backend_config = "\00\FF", has_side_effect = true} : () -> ()
  %8 = stablehlo.composite "my.op" %x {composite_attributes = {n = 1}, decomposition = @"a name", version = 2 : i32} : (!s) -> !s
  %9 = stablehlo.constant {a.b} dense<[(1.0, 2.0)]> : tensor<1xcomplex<f32>>
  %10 = stablehlo.constant dense_resource<weights> : tensor<2xf32>
  %11 = stablehlo.constant() <{value = dense<1.0> : !s}> : () -> !s
  return
}
{-# dialect_resources: {builtin: {weights: "0x040000000000803F00000040"}} #-}

// -----

// Needs jaxlib 0.10.
func.func @bits() {
  %all = stablehlo.constant dense<"0x01"> : tensor<8xi1>
  %some = stablehlo.constant dense<"0x010001"> : tensor<3xi1>
  return
}

// -----

// Needs jaxlib 0.12.
!s = tensor<f32>
func.func @newer(%x: !s) -> !s {
  %0 = stablehlo.fma %x, %x, %x : !s
  %1 = stablehlo.composite "my.op" %x ({
  ^bb0(%a: !s):
    stablehlo.return %a : !s
  }) {decomposition = @newer} : (!s) -> !s
  return %1 : !s
}

// -----

// Needs jaxlib 0.12.2.
!a = tensor<4x64xf32>
!half = tensor<4x32xf32>
!b = tensor<64x4xf32>
!y = tensor<4x4xf32>
func.func @scaled_and_sparse(%a: !a, %half: !half, %b: !b, %s: tensor<4x2xf32>, %t: tensor<2x4xf32>, %i: tensor<4x32xi32>) -> (!y, !y) {
  %0 = stablehlo.dot_general %a, %b, [%s, %t], contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] {block_scaling_config = #stablehlo.block_scaling_config<lhs = <scale_idx = 2, strides = [1, 1], steps = [1, 1]>, rhs = <scale_idx = 3, strides = [1, 1], steps = [1, 1]>>} : (!a, !b, tensor<4x2xf32>, tensor<2x4xf32>) -> !y
  %1 = stablehlo.dot_general %half, %b, [%i], contracting_dims = [1] x [0] {sparsity_config = #stablehlo.sparsity_config<lhs = <num_non_zero = 1, block_size = 2, dimension = 1, stride = 1, idx = 2>>} : (!half, !b, tensor<4x32xi32>) -> !y
  return %0, %1 : !y, !y
}
