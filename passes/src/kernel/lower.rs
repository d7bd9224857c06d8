//! `--kernel-to-stablehlo`.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::rc::Rc;

use hlolink_contract::{
    Action, Code, Convention, DType, Kernel, Launch, Launches, Platform, Step, TensorType,
};
use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use hlolink_dialect::ops::{Binary, Declaration, KernelCall, Tensor, mpi_op};
use melior::ir::AttributeLike;
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;

use super::brainpy;
use crate::calls::symbol_name;
use crate::custom_call::{self, CustomCall, Emitter};
use crate::mpi::ops_to_lower;
use crate::rewriter::Rewriter;
use crate::symbols::Symbols;
use crate::{Options, barriers, build};

pub fn lower<'c>(module: Op<'c>, rewriter: &Rewriter, options: &Options) -> Result<(), Error<'c>> {
    super::compile(module, rewriter, options)?;
    let (calls, declarations): (Vec<_>, Vec<_>) = ops_to_lower(module, "kernel.", rewriter)?
        .into_iter()
        .partition(|&op| structure::name(op) == "kernel.call");
    if !calls.is_empty() {
        let mut lowering = Lowering {
            options,
            rewriter,
            symbols: Symbols::of(module),
            emitter: Emitter::new(module.context(), rewriter, options),
            encoded: HashMap::new(),
            amid_communication: communicates(module),
        };
        calls.into_iter().try_for_each(|op| lowering.replace(op))?;
    }
    for op in declarations {
        if !matches!(structure::name(op), "kernel.extern" | "kernel.binary" | "kernel.taichi") {
            return Err(Error::new(op, "has no lowering; a kernel must be declared in a module"));
        }
        rewriter.erase(op);
    }
    // Whatever the options say, since the module may have come lowered.
    barriers::isolate_calls(module);
    Ok(())
}

struct Lowering<'a, 'c> {
    options: &'a Options,
    rewriter: &'a Rewriter,
    symbols: Symbols<'c>,
    emitter: Emitter<'a, 'c>,
    /// Each binary's digest, and for CUDA its image, by the code's address.
    encoded: HashMap<*const u8, Rc<(String, String)>>,
    amid_communication: bool,
}

impl<'c> Lowering<'_, 'c> {
    fn replace(&mut self, op: Op<'c>) -> Result<(), Error<'c>> {
        let platform = self.options.platform;
        let callee = self.symbols.callee(op, platform)?;
        let KernelCall {
            mut buffers,
            constants,
            operand_layouts,
            result_layouts,
            mut initial,
            launch,
        } = KernelCall::read(op)?;
        let (encoded, steps);
        let (mut embedded, mut launches, mut scratch) = (None, Launches::default(), None);
        let (code, symbol, convention) = match Declaration::read(callee)? {
            Declaration::Extern { library, symbol, convention } => {
                (library.map_or(Code::Hosted, Code::Library), symbol, convention)
            }
            Declaration::Binary(ref binary) if binary.platform == platform => {
                let encode = || match platform {
                    Platform::Cpu => String::new(),
                    Platform::Cuda => Code::encode_image(binary.code),
                };
                let make = || Rc::new((hlolink_contract::digest(binary.code), encode()));
                encoded = self.encoded.entry(binary.code.as_ptr()).or_insert_with(make).clone();
                let (digest, image) = &*encoded;
                if binary.convention == Convention::Cuda {
                    steps = binary.steps.clone().map_or_else(|| own_launch(op, launch), Ok)?;
                    launches = Launches { entries: binary.entries, steps: &steps };
                    scratch = (binary.scratch_bytes > 0).then(|| TensorType {
                        dtype: DType::UI8,
                        dims: vec![binary.scratch_bytes],
                    });
                    initial.extend(scratch.iter().map(|_| Kernel::UNINITIALIZED));
                }
                let code = match platform {
                    Platform::Cpu => {
                        embedded = Some(self.fetch_code(op, callee, binary, digest));
                        Code::Embedded { digest, features: binary.features }
                    }
                    Platform::Cuda => Code::Inline { digest, image },
                };
                (code, binary.symbol, binary.convention)
            }
            Declaration::Binary(binary) => {
                let built_for = binary.platform;
                return Err(Error::new(
                    callee,
                    format!("was built for {built_for}, but the module is lowered for {platform}"),
                ));
            }
            Declaration::Taichi { path, symbol } => {
                return brainpy::replace(
                    op,
                    callee,
                    (path, symbol),
                    platform,
                    &self.emitter,
                    self.rewriter,
                );
            }
            _ => {
                return Err(Error::new(
                    callee,
                    "has no lowering; a kernel must be declared in a module",
                ));
            }
        };
        buffers.operands.extend(constants.into_iter().map(|constant| Tensor {
            value: build::constant(op, constant.value),
            r#type: constant.r#type,
        }));
        buffers.operands.extend(embedded);
        let (aliases, amid_communication) = (initial.iter().enumerate(), self.amid_communication);
        let name = symbol_name(callee).unwrap_or_default();
        let call = CustomCall {
            action: Action::Kernel(Kernel {
                code,
                symbol,
                convention,
                initial: &initial,
                amid_communication,
                launches,
            }),
            // Messages give the symbol, which mostly says as much.
            callee: (!name.starts_with(symbol.as_bytes())).then_some(name),
            buffers: &buffers,
            scratch,
            operand_layouts: operand_layouts.unwrap_or_default(),
            result_layouts: result_layouts.unwrap_or_default(),
            aliases: aliases
                .filter_map(|(result, &from)| Some((result, from.try_into().ok()?)))
                .collect(),
        };
        self.emitter.replace(op, &call)
    }

    /// The code as a value in front of `op`. It comes from a function, so that the module holds it once.
    fn fetch_code(
        &mut self,
        op: Op<'c>,
        declaration: Op<'c>,
        binary: &Binary<'c>,
        digest: &str,
    ) -> Tensor<'c> {
        let (context, r#type) = (op.context(), binary.constant.r#type());
        let name = attributes::string(context, &format!("hlolink.code.{digest}"));
        let text = attributes::as_bytes(name).unwrap_or_default();
        if self.symbols.find(op, text).is_none() {
            let named = [
                ("sym_name", name),
                ("sym_visibility", attributes::string(context, "private")),
                (
                    "function_type",
                    TypeAttribute::new(types::function(context, &[], &[r#type])).into(),
                ),
            ];
            let (function, end) =
                build::with_body(declaration, "func.func", &[], &[], &named, "func.return");
            structure::set_operands(end, &[build::constant(end, binary.constant)]);
            self.symbols.add(function);
        }
        let call = build::insert(
            op,
            "func.call",
            &[],
            &[r#type],
            &[("callee", attributes::symbol(context, text))],
        );
        let r#type = TensorType { dtype: DType::UI8, dims: vec![binary.code.len() as i64] };
        Tensor { value: structure::results(call)[0], r#type }
    }
}

/// The one step of a call whose kernel is a CUDA source.
fn own_launch<'c>(call: Op<'c>, launch: Option<Launch>) -> Result<Vec<i64>, Error<'c>> {
    const MOST_THREADS: u128 = 1024;
    let launch = launch.ok_or_else(|| {
        Error::new(call, "calls a CUDA source kernel, so it needs 'grid' and 'block'")
    })?;
    let Launch { grid, block, .. } = launch;
    if block.map(u128::from).iter().product::<u128>() > MOST_THREADS || block[2] > 64 {
        return Err(Error::new(
            call,
            format!(
                "has the block {block:?}, but CUDA allows {MOST_THREADS} threads, and 64 along the last axis"
            ),
        ));
    }
    if grid[1].max(grid[2]) > u16::MAX.into() {
        return Err(Error::new(
            call,
            format!("has the grid {grid:?}, but CUDA allows 65535 blocks along the last two axes"),
        ));
    }
    Ok(Step::Launch(launch).encode().into())
}

/// Whether anything nested in `parent` communicates.
fn communicates(parent: Op<'_>) -> bool {
    structure::blocks(parent).flat_map(structure::ops).any(|op| {
        let kind = mpi_op(structure::name(op)).or_else(|| Some(custom_call::target(op)?.op));
        kind.is_some_and(hlolink_contract::Op::communicates) || communicates(op)
    })
}
