// A use of each of CHLO's custom forms. test_syntax.py has jaxlib judge every case.

!t = tensor<2x3xf32>
!v = tensor<3xf32>
func.func @chlo(%x: !t, %v: !v) {
  %0 = chlo.erf %x : !t -> !t
  %1 = chlo.zeta %x, %x : !t, !t -> !t
  %2 = chlo.broadcast_add %x, %v {broadcast_dimensions = array<i64: 1>} : (!t, !v) -> !t
  %3 = chlo.broadcast_compare %x, %x {comparison_direction = #chlo<comparison_direction GE>} : (!t, !t) -> tensor<2x3xi1>
  %4 = chlo.broadcast_select %3, %x, %x : (tensor<2x3xi1>, !t, !t) -> !t
  %5 = chlo.constant dense<1.0> : !v
  %6:2 = chlo.top_k(%v, k = 1) : !v -> (tensor<1xf32>, tensor<1xi32>)
  return
}

// -----

// Needs jaxlib 0.10.
!t = tensor<2x3xf32>
!v = tensor<3xf32>
func.func @scan(%x: !t, %v: !v) {
  %0:2 = chlo.scan(%x) inits (%v) dimension=0 attributes {is_reverse = true} {
  ^bb0(%item: !v, %carry: !v):
    stablehlo.return %item, %carry : !v, !v
  } : (!t, !v) -> (!t, !v)
  return
}

// -----

// Needs jaxlib 0.12.
func.func @unstable(%v: tensor<3xf32>) {
  %0:2 = chlo.top_k(%v, k = 1, is_stable = false) : tensor<3xf32> -> (tensor<1xf32>, tensor<1xi32>)
  return
}
