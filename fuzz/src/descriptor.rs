//! The legacy ABI's descriptors, ours and BrainPy's: what decodes also encodes to the same call.

#![forbid(unsafe_code)]

use hlolink_contract::legacy::{self, Descriptor};
use hlolink_contract::{
    Action, Call, Code, Convention, DType, Kernel, Launch, Launches, Mpi, Op, Scope, Step,
    TensorType, brainpy,
};

pub fn run(input: &[u8]) -> bool {
    ours(input) | brainpys(input)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let types = [TensorType { dtype: DType::F32, dims: vec![2, 3] }];
    let ours = calls().into_iter().map(|call| legacy::encode(&call, &types, &types, true));
    let theirs = brainpy::Call::new("module", &types, &types).and_then(|call| call.gpu_config());
    ours.chain(theirs).map(Vec::from).collect()
}

/// A call of each op: plain, with the optional parameters of version 1, and with those of version 2.
pub(crate) fn calls() -> Vec<Call<'static>> {
    let mpi = Op::ALL.iter().filter(|op| !op.is_kernel()).flat_map(|&op| {
        let scope = Scope::Groups { ranks: &[0], sizes: &[1] };
        let (plan, hints) = (Some("ring"), Some(r#"{"a":"b"}"#));
        let plain = Mpi { send_tags: &[0], recv_tags: &[0], ..Mpi::new(op) };
        let marked = Mpi { derivative: "tc", checks_cotangents: true, ..plain };
        let counts = |has_them: bool| if has_them { &[2][..] } else { &[] };
        let newer = Mpi {
            root: if op.has_root() { Mpi::ROOT_OPERAND } else { 0 },
            split_counts: counts(op.splits()),
            concat_counts: counts(op.joins()),
            gives_status: op.waits(),
            ..plain.on_tensors(2)
        };
        [plain, Mpi { scope, plan, hints, any_source: true, ..marked }, newer]
    });
    let hosted = Kernel {
        code: Code::Hosted,
        symbol: "f",
        convention: Convention::Hlolink,
        initial: &[0],
        amid_communication: true,
        launches: Launches::default(),
    };
    let launch = Step::Launch(Launch { grid: [1; 3], block: [2; 3], shared_bytes: 0 });
    let steps = [Step::Repeat { trips: 2, steps: 1 }, launch].map(|step| step.encode());
    let kernels = [
        hosted,
        Kernel { code: Code::Embedded { digest: "0", features: "avx" }, ..hosted },
        Kernel {
            code: Code::Inline { digest: "0", image: "AAAA" },
            convention: Convention::Cuda,
            launches: Launches { entries: "f", steps: steps.concat().leak() },
            ..hosted
        },
    ];
    let actions = mpi.map(Action::Mpi).chain(kernels.map(Action::Kernel));
    actions.map(|action| Call { site: "a.mlir:1:2", action }).collect()
}

fn ours(input: &[u8]) -> bool {
    let Ok(descriptor) = Descriptor::decode(input) else { return false };
    let Descriptor { operands, results, ordered, .. } = &descriptor;
    for &op in Op::ALL {
        let Ok(call) = Call::decode(op, &&descriptor) else { continue };
        let text = legacy::encode(&call, operands, results, *ordered);
        let again = Descriptor::decode(text.as_bytes()).unwrap();
        assert_eq!(Call::decode(op, &&again), Ok(call));
        assert_eq!((&again.operands, &again.results), (operands, results));
        match (call.action, &operands[..], &results[..]) {
            (Action::Mpi(mpi), [operand, ..], [result, ..]) => {
                let made = mpi.result_dims(&operand.dims, 2);
                assert!(made.is_none_or(|dims| mpi.fits(&operand.dims, &dims, 2)));
                mpi.implied_ranks(&operand.dims, &result.dims);
                _ = mpi.check_uneven(&operand.dims, &result.dims, None, 1);
                _ = mpi.uneven_result_dims(&operand.dims, (1, 2), false);
            }
            (Action::Kernel(kernel), ..) => check_launches(kernel.launches),
            _ => {}
        }
    }
    true
}

fn check_launches(launches: Launches<'_>) {
    // A long loop is no fault.
    let most_trips = launches.steps.iter().skip(1).step_by(7).map(|&trips| trips.max(1));
    if most_trips.fold(1, i64::saturating_mul) < 1000 {
        _ = launches.each(|entry, _, _| {
            assert!(entry < Step::count_launches(launches.steps));
            Ok::<_, hlolink_contract::DecodeError>(())
        });
    }
}

fn brainpys(input: &[u8]) -> bool {
    let Some(call) = brainpy::GpuCall::decode(input) else { return false };
    let written = brainpy::Call::new(&call.path, &call.inputs, &call.outputs);
    if let Ok(config) = written.and_then(|call| call.gpu_config()) {
        let again = brainpy::GpuCall::decode(config.as_bytes()).unwrap();
        assert_eq!(
            (again.path, again.inputs, again.outputs),
            (call.path, call.inputs, call.outputs)
        );
    }
    true
}
