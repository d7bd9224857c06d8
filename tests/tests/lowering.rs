//! Snapshots of each op's lowering, for each platform and ABI. test_lowering.py shows them to jaxlib.

use hlolink_contract::Op;
use hlolink_passes::{Abi, Options, Platform, lower};

#[test]
fn every_op_lowers_for_every_platform_and_abi() {
    // A launch holds the code of whichever compiler is installed; lit/passes/kernel/cuda.mlir has those.
    let ops = Op::ALL.iter().filter(|&&op| op != Op::Launch).map(Op::to_string);
    for op in ops.chain(["counts".into(), "reducer".into()]) {
        let source = std::fs::read_to_string(format!("lowering/{op}.mlir")).unwrap();
        for &platform in Platform::ALL {
            for &abi in Abi::ALL {
                let options = Options::default().platform(platform).abi(abi);
                let lowered = lower(&source, &options).unwrap();
                assert_eq!(
                    lower(&lowered, &options).unwrap(),
                    lowered,
                    "lowering again changes {op}"
                );
                insta::assert_snapshot!(format!("{op}-{platform}-{abi}"), lowered);
            }
        }
    }
}

#[test]
fn an_error_gives_place_rule_and_value() {
    let source =
        "func.func @f(%x: tensor<f32>) {\n  %y = mpi.allreduce and %x : tensor<f32>\n  return\n}";
    let error = lower(source, &Options::default()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "<string>:2:8: error: 'mpi.allreduce' op cannot reduce f32 with 'and'"
    );
}
