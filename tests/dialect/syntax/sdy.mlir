// A use of each of Shardy's custom forms. test_syntax.py has jaxlib judge every case.

!t = tensor<8x8xf32>
sdy.mesh @mesh = <["x"=4, "y"=2], device_ids=[7, 6, 5, 4, 3, 2, 1, 0]> {a.b}
func.func @annotations(%a: !t {sdy.sharding = #sdy.sharding<@mesh, [{"x":(1)2, ?}p0, {}], replicated={"y"}>}) {
  %0 = sdy.sharding_constraint %a <@mesh, [{"x":(1)2, ?}p0, {"y"}]> : !t
  %1 = sdy.reshard %a <mesh<["z"=8]>, [{"z"}, {}]> : !t
  %2 = sdy.constant dense<1.0> : !t
  sdy.sharding_group %a group_id=3 : !t
  %3 = sdy.propagation_barrier %a allowed_direction=BACKWARD : !t
  %4 = sdy.manual_computation(%a) in_shardings=[<@mesh, [{"x"}, {}]>] out_shardings=[<@mesh, [{"x"}, {}]>]
      manual_axes={"x"} (%local: tensor<2x8xf32>) {
    sdy.return %local : tensor<2x8xf32>
  } {a.b} : (!t) -> !t
  %5 = sdy.named_computation<"f">(%a) out_shardings=[<@mesh, [{}, {}]>] (%inner: !t) {
    sdy.return {a.b} %inner : !t
  } : (!t) -> !t
  %6 = sdy.data_flow_edge %5 sharding=<@mesh, [{}, {}]> : !t
  return
}

// -----

!t = tensor<8x8xf32>
sdy.mesh @mesh = <["x"=2, "y"=2]>
func.func @collectives(%a: !t {sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {}]>}) {
  %0 = sdy.all_gather [{"x"}, {}] %a out_sharding=<@mesh, [{}, {}]> : !t
  %1 = sdy.all_slice [{}, {"y"}] %a out_sharding=<@mesh, [{"x"}, {"y"}]> : !t
  %2 = sdy.all_to_all [{"x"}: 0->1] %a out_sharding=<@mesh, [{}, {"x"}]> : !t
  %3 = sdy.collective_permute %a out_sharding=<@mesh, [{"y"}, {}]> : !t
  %4 = sdy.all_reduce {"y"} %a out_sharding=<@mesh, [{"x"}, {}]> : !t
  %5 = sdy.reduce_scatter [{}, {"y"}] %a out_sharding=<@mesh, [{"x"}, {"y"}]> : !t
  %6 = sdy.sharded_to_unreduced [{"x"}, {}] %a out_sharding=<@mesh, [{}, {}], unreduced={"x"}> : !t
  %7 = sdy.replicated_to_unreduced {"y"} %a out_sharding=<@mesh, [{"x"}, {}], unreduced={"y"}> : !t
  return
}

// -----

// Needs jaxlib 0.12.
!t = tensor<8x8xf32>
sdy.mesh @mesh = <["x"=2]>
func.func @reductions(%a: !t) {
  %0 = sdy.all_reduce max {"x"} %a out_sharding=<@mesh, [{}, {}]> : !t
  %1 = sdy.reduce_scatter min [{"x"}, {}] %a out_sharding=<@mesh, [{"x"}, {}]> : !t
  return
}
