//! The table: every StableHLO, CHLO and Shardy op, with the custom form that jaxlib prints for it.

#![forbid(unsafe_code)]

use super::format::Item::{self, *};
use super::regions::{
    BODY, BODY_WITH_ARGUMENTS, OPTIONAL_REGIONS, REDUCE, SCAN_OPERANDS, SCAN_TYPES, WHILE,
};
use super::signature::Signature::*;
use super::special::{CONSTANT, DOT_DIMENSIONS, DOT_OPERANDS, FLOAT_FORMAT, SLICE_RANGES, WINDOW};
use super::spelling::Spelling::{self, *};

/// Ops that share a form.
pub struct Row {
    /// Their names within the dialect, with spaces between.
    pub ops: &'static str,
    /// Empty for ops that have only the generic form.
    pub format: &'static [Item],
    /// The inherent attributes that the format leaves to its dictionary, with spaces between.
    pub attributes: &'static str,
    /// The names that results print with, where they are not numbers.
    pub results: &'static [&'static str],
    /// Whether they compute their results from their operands and regions, and do nothing else.
    pub is_pure: bool,
}

/// Each dialect's rows.
pub const DIALECTS: [(&str, &[Row]); 3] = [("stablehlo", STABLEHLO), ("chlo", CHLO), ("sdy", SDY)];

const SAME: &[Item] = &[Operands, AttrDict, Types(Same)];
const FUNCTION: &[Item] = &[Operands, AttrDict, Types(Function)];
const GENERIC: &[Item] = &[];

/// The usual form: operands, then `, keyword = value` for some attributes, then the types.
macro_rules! named {
    ($signature:expr $(, $keyword:literal $attribute:literal $spelling:expr)*) => {
        &[Operands, $(Text(concat!(", ", $keyword, " = ")), Attr($attribute, $spelling),)* AttrDict, Types($signature)]
    };
}

const PRECISION: Item =
    Optional(&[Text(", precision = "), Attr("precision_config", Enums("precision"))]);
const CONVOLUTION: &str = "feature_group_count batch_group_count precision_config";

#[rustfmt::skip]
const STABLEHLO: &[Row] = &[
    pure("abs add and atan2 ceil clamp convert count_leading_zeros divide floor fma imag maximum minimum \
          multiply negate not or popcnt power real remainder round_nearest_afz round_nearest_even shift_left \
          shift_right_arithmetic shift_right_logical sign subtract xor", SAME),
    row("after_all", SAME),
    pure("cbrt cosine exp2 exponential exponential_minus_one log log2 log_plus_one logistic rsqrt sine sqrt tan \
          tanh", SAME).with("result_accuracy"),
    pure("uniform_dequantize uniform_quantize", SAME),
    pure("bitcast_convert dynamic_pad dynamic_reshape dynamic_update_slice is_finite real_dynamic_slice reshape",
        FUNCTION),
    row("create_token", &[AttrDict, Types(OneResult)]),
    pure("partition_id replica_id", &[AttrDict, Types(OneResult)]),
    pure("constant", &[Special(&CONSTANT)]).named(&["cst"]),
    pure("complex", named!(Complex)),
    pure("select", named!(Select)),
    pure("tuple", named!(Tuple)),
    pure("return", named!(OperandsOnly)),
    pure("optimization_barrier", &[AttrDict, Operands, Types(Pairwise)]),
    pure("iota", &[Text(" dim = "), Attr("iota_dimension", I64), AttrDict, Types(OneResult)]),

    pure("broadcast", named!(Function, "sizes" "broadcast_sizes" Dims)),
    pure("broadcast_in_dim", named!(Function, "dims" "broadcast_dimensions" Dims)),
    pure("concatenate get_dimension_size set_dimension_size", named!(Function, "dim" "dimension" I64)),
    pure("dynamic_broadcast_in_dim", named!(Function, "dims" "broadcast_dimensions" Dims))
        .with("known_expanding_dimensions known_nonexpanding_dimensions"),
    pure("dynamic_iota", named!(Function, "dim" "iota_dimension" I64)),
    pure("dynamic_slice", named!(Function, "sizes" "slice_sizes" Dims)),
    pure("einsum unary_einsum", named!(Function, "config" "einsum_config" Quoted)),
    pure("fft", named!(Function, "type" "fft_type" Enum("fft_type"), "length" "fft_length" Dims)),
    pure("pad", named!(Function, "low" "edge_padding_low" Dims, "high" "edge_padding_high" Dims,
                       "interior" "interior_padding" Dims)),
    pure("reverse", named!(Same, "dims" "dimensions" Dims)),
    row("rng", named!(Function, "distribution" "rng_distribution" Enum("rng_distribution"))),
    pure("rng_bit_generator", named!(Function, "algorithm" "rng_algorithm" Enum("rng_algorithm")))
        .named(&["output_state", "output"]),
    pure("transpose", named!(Function, "dims" "permutation" Dims)),

    pure("cholesky", &[Operands, Optional(&[Text(", lower = "), Attr("lower", Bool)]), AttrDict, Types(Same)]),
    pure("compare", &[Text(" "), Attr("comparison_direction", Enum("comparison_direction")), Text(","), Operands,
                      Optional(&[Text(", "), Attr("compare_type", Enum("comparison_type"))]),
                      AttrDict, Types(Function)]),
    row("composite", &[Text(" "), Attr("name", Quoted), Operands, Special(&OPTIONAL_REGIONS), AttrDict,
                       Types(Function)]).with("composite_attributes decomposition version"),
    pure("convolution", &[Arguments, Text(" dim_numbers = "), Attr("dimension_numbers", ConvDimensions),
                          Text(", window = "), Special(&WINDOW), AttrDict, Types(Function)]).with(CONVOLUTION),
    row("custom_call", &[Text(" "), Attr("call_target_name", Symbol), Arguments, AttrDict, Types(Function)])
        .with("has_side_effect backend_config api_version called_computations operand_layouts result_layouts \
               output_operand_aliases result_tilings"),
    pure("dot", &[Operands, PRECISION, AttrDict, Types(Function)]),
    pure("dot_general", &[Special(&DOT_OPERANDS), Special(&DOT_DIMENSIONS), PRECISION,
                          Optional(&[Text(", algorithm = "), Attr("algorithm", Body("dot_algorithm"))]),
                          AttrDict, Types(Function)]).with("block_scaling_config sparsity_config"),
    pure("get_tuple_element", &[Operands, Text("["), Attr("index", I32), Text("]"), AttrDict, Types(Function)]),
    pure("reduce", &[Special(&REDUCE)]),
    pure("reduce_precision", &[Operands, Text(", format = "), Special(&FLOAT_FORMAT), AttrDict, Types(Same)]),
    pure("slice", &[Operands, Special(&SLICE_RANGES), AttrDict, Types(Function)]),
    pure("while", &[Special(&WHILE)]),

    pure("case if", GENERIC),
    row("async_done async_start", GENERIC),
    row("all_gather", GENERIC).with("all_gather_dim replica_groups channel_handle use_global_device_ids"),
    row("all_reduce", GENERIC).with("replica_groups channel_handle use_global_device_ids"),
    row("all_to_all", GENERIC).with("split_dimension concat_dimension split_count replica_groups channel_handle"),
    pure("batch_norm_grad", GENERIC).with("epsilon feature_index")
        .named(&["grad_operand", "grad_scale", "grad_offset"]),
    pure("batch_norm_inference", GENERIC).with("epsilon feature_index"),
    pure("batch_norm_training", GENERIC).with("epsilon feature_index").named(&["output", "batch_mean", "batch_var"]),
    row("collective_broadcast", GENERIC).with("replica_groups channel_handle has_dynamic_root"),
    row("collective_permute", GENERIC).with("source_target_pairs channel_handle"),
    row("collective_reduce", GENERIC).with("replica_groups channel_handle use_global_device_ids has_dynamic_root"),
    row("cross-replica-sum", GENERIC).with("replica_groups"),
    pure("dynamic_conv", GENERIC).with("window_strides lhs_dilation rhs_dilation window_reversal dimension_numbers \
                                        feature_group_count batch_group_count precision_config"),
    pure("dynamic_gather", GENERIC).with("dimension_numbers indices_are_sorted"),
    pure("gather", GENERIC).with("dimension_numbers slice_sizes indices_are_sorted"),
    row("infeed", GENERIC).with("infeed_config layout"),
    pure("map", GENERIC).with("dimensions"),
    row("outfeed", GENERIC).with("outfeed_config"),
    row("recv send", GENERIC).with("channel_handle is_host_transfer source_target_pairs"),
    row("reduce_scatter", GENERIC).with("scatter_dimension replica_groups channel_handle use_global_device_ids"),
    pure("reduce_window", GENERIC).with("window_dimensions window_strides base_dilations window_dilations padding"),
    pure("scatter", GENERIC).with("scatter_dimension_numbers indices_are_sorted unique_indices"),
    pure("select_and_scatter", GENERIC).with("window_dimensions window_strides padding"),
    pure("sort", GENERIC).with("dimension is_stable"),
    pure("torch_index_select", GENERIC).with("dim batch_dims"),
    pure("triangular_solve", GENERIC).with("left_side lower unit_diagonal transpose_a"),
];

#[rustfmt::skip]
const CHLO: &[Row] = &[
    pure("_asin_acos_kernel acos acosh asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv erfc is_inf \
          is_neg_inf is_pos_inf lgamma mulhi next_after polygamma sinh square tan zeta", named!(Arrow)),
    pure("broadcast_add broadcast_and broadcast_atan2 broadcast_complex broadcast_divide broadcast_maximum \
          broadcast_minimum broadcast_multiply broadcast_next_after broadcast_or broadcast_polygamma broadcast_power \
          broadcast_remainder broadcast_shift_left broadcast_shift_right_arithmetic broadcast_shift_right_logical \
          broadcast_subtract broadcast_xor broadcast_zeta", FUNCTION).with("broadcast_dimensions"),
    pure("broadcast_compare", FUNCTION).with("broadcast_dimensions comparison_direction compare_type"),
    pure("broadcast_select", FUNCTION),
    pure("constant", &[Special(&CONSTANT)]),
    pure("scan", &[Special(&SCAN_OPERANDS), Text(" dimension="), Attr("dimension", I64), KeywordAttrDict,
                   Special(&BODY), Special(&SCAN_TYPES)]).with("scan_dim_size is_reverse is_associative"),
    pure("top_k", &[Text("("), Operands, Text(", k = "), Attr("k", I64),
                    Optional(&[Text(", is_stable = "), Attr("is_stable", Bool)]), Text(")"), AttrDict, Types(Arrow)])
        .named(&["values", "indices"]),
    pure("constant_like", GENERIC).with("value"),
    pure("ragged_dot", GENERIC).with("ragged_dot_dimension_numbers precision_config"),
];

const SHARDING: Spelling = Body("sharding");
const SHARDINGS: Spelling = Wrapped("sharding_per_value");
const AXES: Spelling = Body("axis_ref_list");
const AXES_PER_DIM: Spelling = Body("list_of_axis_ref_lists");
const WITH_SHARDING: &[Item] =
    &[Operands, Text(" "), Attr("sharding", SHARDING), AttrDict, Types(Same)];
const REDUCTION: Item =
    Optional(&[Text(" "), Attr("reduction_op", Choice(&["sum", "max", "min"]))]);

/// A Shardy collective: its parameters, its operand, and the sharding of its result.
macro_rules! collective {
    ($($parameter:expr),*) => {
        &[$($parameter,)* Operands, Text(" out_sharding="), Attr("out_sharding", SHARDING), AttrDict, Types(Same)]
    };
}

#[rustfmt::skip]
const SDY: &[Row] = &[
    row("all_gather", collective!(Text(" "), Attr("gathering_axes", AXES_PER_DIM))),
    row("all_reduce", collective!(REDUCTION, Text(" "), Attr("reduction_axes", AXES))),
    row("all_slice", collective!(Text(" "), Attr("slicing_axes", AXES_PER_DIM))),
    row("all_to_all", collective!(Text(" "), Attr("params", Body("all_to_all_param_list")))),
    row("collective_permute", collective!()),
    row("reduce_scatter", collective!(REDUCTION, Text(" "), Attr("reduce_scatter_axes", AXES_PER_DIM))),
    row("replicated_to_unreduced", collective!(Text(" "), Attr("axes", AXES))),
    row("sharded_to_unreduced", collective!(Text(" "), Attr("axes", AXES_PER_DIM))),

    row("constant", &[Special(&CONSTANT)]),
    row("data_flow_edge", &[Operands, Optional(&[Text(" sharding="), Attr("sharding", SHARDING)]), AttrDict,
                            Types(Same)]),
    row("func_data_flow_edge", SAME),
    row("manual_computation", &[Arguments, Text(" in_shardings="), Attr("in_shardings", SHARDINGS),
                                Text(" out_shardings="), Attr("out_shardings", SHARDINGS),
                                Text(" manual_axes="), Attr("manual_axes", Body("manual_axes")),
                                Special(&BODY_WITH_ARGUMENTS), AttrDict, Types(Function)]),
    row("mesh", &[Text(" "), Attr("sym_name", Symbol), Text(" = "), Attr("mesh", Body("mesh")), AttrDict]),
    row("named_computation", &[Text("<"), Attr("name", Quoted), Text(">"), Arguments,
                               Optional(&[Text(" in_shardings="), Attr("in_shardings", SHARDINGS)]),
                               Optional(&[Text(" out_shardings="), Attr("out_shardings", SHARDINGS)]),
                               Special(&BODY_WITH_ARGUMENTS), AttrDict, Types(Function)]),
    row("propagation_barrier", &[Operands, Text(" allowed_direction="),
                                 Attr("allowed_direction", Choice(&["NONE", "FORWARD", "BACKWARD", "BOTH"])),
                                 AttrDict, Types(Same)]),
    row("reshard", WITH_SHARDING),
    pure("sharding_constraint", WITH_SHARDING),
    row("return", &[AttrDict, Operands, Types(OperandsOnly)]),
    row("sharding_group", &[Operands, Text(" group_id="), Attr("group_id", I64), AttrDict, Types(OperandsOnly)]),
];

/// Ops that may communicate, have a state, or run code from elsewhere. No pass moves anything past them.
const fn row(ops: &'static str, format: &'static [Item]) -> Row {
    Row { ops, format, attributes: "", results: &[], is_pure: false }
}

/// Ops that only compute.
const fn pure(ops: &'static str, format: &'static [Item]) -> Row {
    Row { is_pure: true, ..row(ops, format) }
}

impl Row {
    const fn with(self, attributes: &'static str) -> Self {
        Self { attributes, ..self }
    }

    const fn named(self, results: &'static [&'static str]) -> Self {
        Self { results, ..self }
    }
}
