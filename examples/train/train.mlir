module @jit_train attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  kernel.extern @momentum {library = "libmomentum.so", symbol = "momentum_step"}
  func.func public @main(%arg0: tensor<48x4xf32>, %arg1: tensor<48x1xf32>, %arg2: tensor<4x16xf32>, %arg3: tensor<16xf32>, %arg4: tensor<16x1xf32>, %arg5: tensor<1xf32>) -> (tensor<2xf32> {jax.result_info = "result[0]"}, tensor<4x16xf32> {jax.result_info = "result[1]"}, tensor<16xf32> {jax.result_info = "result[2]"}, tensor<16x1xf32> {jax.result_info = "result[3]"}, tensor<1xf32> {jax.result_info = "result[4]"}) {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<4x16xf32>
    %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<16xf32>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst_1, dims = [] : (tensor<f32>) -> tensor<16x1xf32>
    %cst_2 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %3 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<1xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %4:11 = stablehlo.while(%iterArg = %arg0, %iterArg_7 = %arg1, %iterArg_8 = %c, %iterArg_9 = %arg2, %iterArg_10 = %arg3, %iterArg_11 = %arg4, %iterArg_12 = %arg5, %iterArg_13 = %0, %iterArg_14 = %1, %iterArg_15 = %2, %iterArg_16 = %3) : tensor<48x4xf32>, tensor<48x1xf32>, tensor<i32>, tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>, tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>
    cond {
      %c_17 = stablehlo.constant dense<300> : tensor<i32>
      %35 = stablehlo.compare LT, %iterArg_8, %c_17, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %35 : tensor<i1>
    } do {
      %35:8 = func.call @closed_call(%iterArg, %iterArg_7, %iterArg_9, %iterArg_10, %iterArg_11, %iterArg_12, %iterArg_13, %iterArg_14, %iterArg_15, %iterArg_16) : (tensor<48x4xf32>, tensor<48x1xf32>, tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>, tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>) -> (tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>, tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>)
      %c_17 = stablehlo.constant dense<1> : tensor<i32>
      %36 = stablehlo.add %iterArg_8, %c_17 : tensor<i32>
      stablehlo.return %iterArg, %iterArg_7, %36, %35#0, %35#1, %35#2, %35#3, %35#4, %35#5, %35#6, %35#7 : tensor<48x4xf32>, tensor<48x1xf32>, tensor<i32>, tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>, tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>
    }
    %5 = stablehlo.dot_general %arg0, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<48x4xf32>, tensor<4x16xf32>) -> tensor<48x16xf32>
    %6 = stablehlo.broadcast_in_dim %arg3, dims = [1] : (tensor<16xf32>) -> tensor<1x16xf32>
    %7 = stablehlo.broadcast_in_dim %6, dims = [0, 1] : (tensor<1x16xf32>) -> tensor<48x16xf32>
    %8 = stablehlo.add %5, %7 : tensor<48x16xf32>
    %9 = stablehlo.tanh %8 : tensor<48x16xf32>
    %10 = stablehlo.dot_general %9, %arg4, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<48x16xf32>, tensor<16x1xf32>) -> tensor<48x1xf32>
    %11 = stablehlo.broadcast_in_dim %arg5, dims = [1] : (tensor<1xf32>) -> tensor<1x1xf32>
    %12 = stablehlo.broadcast_in_dim %11, dims = [0, 1] : (tensor<1x1xf32>) -> tensor<48x1xf32>
    %13 = stablehlo.add %10, %12 : tensor<48x1xf32>
    %14 = stablehlo.subtract %13, %arg1 : tensor<48x1xf32>
    %15 = stablehlo.multiply %14, %14 : tensor<48x1xf32>
    %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %16 = stablehlo.reduce(%15 init: %cst_3) applies stablehlo.add across dimensions = [0, 1] : (tensor<48x1xf32>, tensor<f32>) -> tensor<f32>
    %cst_4 = stablehlo.constant dense<9.600000e+01> : tensor<f32>
    %17 = stablehlo.divide %16, %cst_4 : tensor<f32>
    %18 = stablehlo.dot_general %arg0, %4#3, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<48x4xf32>, tensor<4x16xf32>) -> tensor<48x16xf32>
    %19 = stablehlo.broadcast_in_dim %4#4, dims = [1] : (tensor<16xf32>) -> tensor<1x16xf32>
    %20 = stablehlo.broadcast_in_dim %19, dims = [0, 1] : (tensor<1x16xf32>) -> tensor<48x16xf32>
    %21 = stablehlo.add %18, %20 : tensor<48x16xf32>
    %22 = stablehlo.tanh %21 : tensor<48x16xf32>
    %23 = stablehlo.dot_general %22, %4#5, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<48x16xf32>, tensor<16x1xf32>) -> tensor<48x1xf32>
    %24 = stablehlo.broadcast_in_dim %4#6, dims = [1] : (tensor<1xf32>) -> tensor<1x1xf32>
    %25 = stablehlo.broadcast_in_dim %24, dims = [0, 1] : (tensor<1x1xf32>) -> tensor<48x1xf32>
    %26 = stablehlo.add %23, %25 : tensor<48x1xf32>
    %27 = stablehlo.subtract %26, %arg1 : tensor<48x1xf32>
    %28 = stablehlo.multiply %27, %27 : tensor<48x1xf32>
    %cst_5 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %29 = stablehlo.reduce(%28 init: %cst_5) applies stablehlo.add across dimensions = [0, 1] : (tensor<48x1xf32>, tensor<f32>) -> tensor<f32>
    %cst_6 = stablehlo.constant dense<9.600000e+01> : tensor<f32>
    %30 = stablehlo.divide %29, %cst_6 : tensor<f32>
    %31 = stablehlo.broadcast_in_dim %17, dims = [] : (tensor<f32>) -> tensor<1xf32>
    %32 = stablehlo.broadcast_in_dim %30, dims = [] : (tensor<f32>) -> tensor<1xf32>
    %33 = stablehlo.concatenate %31, %32, dim = 0 : (tensor<1xf32>, tensor<1xf32>) -> tensor<2xf32>
    %34 = mpi.allreduce sum %33 : tensor<2xf32>
    return %34, %4#3, %4#4, %4#5, %4#6 : tensor<2xf32>, tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>
  }
  func.func private @closed_call(%arg0: tensor<48x4xf32>, %arg1: tensor<48x1xf32>, %arg2: tensor<4x16xf32>, %arg3: tensor<16xf32>, %arg4: tensor<16x1xf32>, %arg5: tensor<1xf32>, %arg6: tensor<4x16xf32>, %arg7: tensor<16xf32>, %arg8: tensor<16x1xf32>, %arg9: tensor<1xf32>) -> (tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>, tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>) {
    %0 = stablehlo.dot_general %arg0, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<48x4xf32>, tensor<4x16xf32>) -> tensor<48x16xf32>
    %1 = stablehlo.broadcast_in_dim %arg3, dims = [1] : (tensor<16xf32>) -> tensor<1x16xf32>
    %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1x16xf32>) -> tensor<48x16xf32>
    %3 = stablehlo.add %0, %2 : tensor<48x16xf32>
    %4 = stablehlo.tanh %3 : tensor<48x16xf32>
    %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %5 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<48x16xf32>
    %6 = stablehlo.subtract %5, %4 : tensor<48x16xf32>
    %7 = stablehlo.dot_general %4, %arg4, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<48x16xf32>, tensor<16x1xf32>) -> tensor<48x1xf32>
    %8 = stablehlo.broadcast_in_dim %arg5, dims = [1] : (tensor<1xf32>) -> tensor<1x1xf32>
    %9 = stablehlo.broadcast_in_dim %8, dims = [0, 1] : (tensor<1x1xf32>) -> tensor<48x1xf32>
    %10 = stablehlo.add %7, %9 : tensor<48x1xf32>
    %11 = stablehlo.subtract %10, %arg1 : tensor<48x1xf32>
    %cst_0 = stablehlo.constant dense<2.000000e+00> : tensor<f32>
    %12 = stablehlo.broadcast_in_dim %cst_0, dims = [] : (tensor<f32>) -> tensor<48x1xf32>
    %13 = stablehlo.multiply %12, %11 : tensor<48x1xf32>
    %cst_1 = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %cst_2 = stablehlo.constant dense<9.600000e+01> : tensor<f32>
    %14 = stablehlo.divide %cst_1, %cst_2 : tensor<f32>
    %15 = stablehlo.broadcast_in_dim %14, dims = [] : (tensor<f32>) -> tensor<48x1xf32>
    %16 = stablehlo.multiply %15, %13 : tensor<48x1xf32>
    %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %17 = stablehlo.reduce(%16 init: %cst_3) applies stablehlo.add across dimensions = [0] : (tensor<48x1xf32>, tensor<f32>) -> tensor<1xf32>
    %18 = stablehlo.reshape %17 : (tensor<1xf32>) -> tensor<1x1xf32>
    %cst_4 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %19 = stablehlo.reduce(%18 init: %cst_4) applies stablehlo.add across dimensions = [0, 1] : (tensor<1x1xf32>, tensor<f32>) -> tensor<f32>
    %20 = stablehlo.broadcast_in_dim %19, dims = [] : (tensor<f32>) -> tensor<1xf32>
    %21 = stablehlo.dot_general %16, %4, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<48x1xf32>, tensor<48x16xf32>) -> tensor<1x16xf32>
    %22 = stablehlo.transpose %21, dims = [1, 0] : (tensor<1x16xf32>) -> tensor<16x1xf32>
    %23 = stablehlo.dot_general %16, %arg4, contracting_dims = [1] x [1], precision = [DEFAULT, DEFAULT] : (tensor<48x1xf32>, tensor<16x1xf32>) -> tensor<48x16xf32>
    %24 = stablehlo.multiply %23, %6 : tensor<48x16xf32>
    %25 = stablehlo.multiply %24, %4 : tensor<48x16xf32>
    %26 = stablehlo.add %24, %25 : tensor<48x16xf32>
    %cst_5 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %27 = stablehlo.reduce(%26 init: %cst_5) applies stablehlo.add across dimensions = [0] : (tensor<48x16xf32>, tensor<f32>) -> tensor<16xf32>
    %28 = stablehlo.reshape %27 : (tensor<16xf32>) -> tensor<1x16xf32>
    %cst_6 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %29 = stablehlo.reduce(%28 init: %cst_6) applies stablehlo.add across dimensions = [0] : (tensor<1x16xf32>, tensor<f32>) -> tensor<16xf32>
    %30 = stablehlo.dot_general %26, %arg0, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<48x16xf32>, tensor<48x4xf32>) -> tensor<16x4xf32>
    %31 = stablehlo.transpose %30, dims = [1, 0] : (tensor<16x4xf32>) -> tensor<4x16xf32>
    %32:4 = mpi.allreduce sum %31, %29, %22, %20 : tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>
    %33:2 = kernel.call @momentum(%arg2, %arg6, %32#0) {constants = [0.05 : f32, 0.9 : f32], aliases = [[0, 0], [1, 1]]} : (tensor<4x16xf32>, tensor<4x16xf32>, tensor<4x16xf32>) -> (tensor<4x16xf32>, tensor<4x16xf32>)
    %34:2 = kernel.call @momentum(%arg3, %arg7, %32#1) {constants = [0.05 : f32, 0.9 : f32], aliases = [[0, 0], [1, 1]]} : (tensor<16xf32>, tensor<16xf32>, tensor<16xf32>) -> (tensor<16xf32>, tensor<16xf32>)
    %35:2 = kernel.call @momentum(%arg4, %arg8, %32#2) {constants = [0.05 : f32, 0.9 : f32], aliases = [[0, 0], [1, 1]]} : (tensor<16x1xf32>, tensor<16x1xf32>, tensor<16x1xf32>) -> (tensor<16x1xf32>, tensor<16x1xf32>)
    %36:2 = kernel.call @momentum(%arg5, %arg9, %32#3) {constants = [0.05 : f32, 0.9 : f32], aliases = [[0, 0], [1, 1]]} : (tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> (tensor<1xf32>, tensor<1xf32>)
    return %33#0, %34#0, %35#0, %36#0, %33#1, %34#1, %35#1, %36#1 : tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>, tensor<4x16xf32>, tensor<16xf32>, tensor<16x1xf32>, tensor<1xf32>
  }
}
