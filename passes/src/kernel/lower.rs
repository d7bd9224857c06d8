//! `--kernel-to-stablehlo`.

use std::collections::HashMap;

use hlolink_contract::{Action, Code, DType, Kernel, TensorType};
use hlolink_dialect::ir::{Error, Op, attributes, structure, types};
use hlolink_dialect::ops::{Binary, Declaration, KernelCall, Tensor, mpi_op};
use melior::ir::AttributeLike;
use melior::ir::attribute::TypeAttribute;
use melior::ir::operation::OperationLike;

use super::brainpy;
use super::symbols::Symbols;
use crate::calls::symbol_name;
use crate::custom_call::{self, CustomCall, Emitter};
use crate::lowering::ops_to_lower;
use crate::{Options, build};

pub fn lower<'c>(module: Op<'c>, options: &Options) -> Result<(), Error<'c>> {
    super::compile(module, options)?;
    let (calls, declarations): (Vec<_>, Vec<_>) = ops_to_lower(module, "kernel.")?
        .into_iter()
        .partition(|&op| structure::name(op) == "kernel.call");
    if !calls.is_empty() {
        let mut lowering = Lowering {
            options,
            symbols: Symbols::of(module),
            emitter: Emitter::new(module.context(), options),
            digests: HashMap::new(),
            amid_communication: communicates(module),
        };
        // SAFETY: each op is read only when its turn comes.
        calls.into_iter().try_for_each(|op| unsafe { lowering.replace(op) })?;
    }
    for op in declarations {
        if !matches!(structure::name(op), "kernel.extern" | "kernel.binary" | "kernel.taichi") {
            return Err(Error::new(op, "has no lowering; a kernel must be declared in a module"));
        }
        // SAFETY: a declaration has no results, and the calls were its last readers.
        unsafe { structure::replace(op, &[]) }
    }
    Ok(())
}

struct Lowering<'a, 'c> {
    options: &'a Options,
    symbols: Symbols<'c>,
    emitter: Emitter<'a, 'c>,
    /// By the code's address.
    digests: HashMap<*const u8, String>,
    amid_communication: bool,
}

impl<'c> Lowering<'_, 'c> {
    /// # Safety
    /// No handle to `op` or its results may be used again.
    unsafe fn replace(&mut self, op: Op<'c>) -> Result<(), Error<'c>> {
        let platform = self.options.platform;
        let callee = self.symbols.callee(op, platform)?;
        let digest;
        let mut embedded = None;
        let (code, symbol, convention) = match Declaration::read(callee)? {
            Declaration::Extern { library, symbol, convention } => {
                (library.map_or(Code::Hosted, Code::Library), symbol, convention)
            }
            Declaration::Binary(binary) if binary.platform == platform => {
                let make = || hlolink_contract::digest(binary.code);
                digest = self.digests.entry(binary.code.as_ptr()).or_insert_with(make).clone();
                embedded = Some(self.fetch_code(op, callee, &binary, &digest));
                (
                    Code::Embedded { digest: &digest, features: binary.features },
                    binary.symbol,
                    binary.convention,
                )
            }
            Declaration::Binary(binary) => {
                let built_for = binary.platform;
                return Err(Error::new(
                    callee,
                    format!("was built for {built_for}, but the module is lowered for {platform}"),
                ));
            }
            Declaration::Taichi { path, symbol } => {
                // SAFETY: the caller's promise.
                return unsafe {
                    brainpy::replace(op, callee, (path, symbol), platform, &self.emitter)
                };
            }
            _ => {
                return Err(Error::new(
                    callee,
                    "has no lowering; a kernel must be declared in a module",
                ));
            }
        };
        let KernelCall { mut buffers, constants, operand_layouts, result_layouts, initial } =
            KernelCall::read(op)?;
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
            }),
            // Messages give the symbol, which mostly says as much.
            callee: (!name.starts_with(symbol.as_bytes())).then_some(name),
            buffers: &buffers,
            operand_layouts: operand_layouts.unwrap_or_default(),
            result_layouts: result_layouts.unwrap_or_default(),
            aliases: aliases
                .filter_map(|(result, &from)| Some((result, from.try_into().ok()?)))
                .collect(),
        };
        // SAFETY: the buffers are this op's, and the caller drops the handles.
        unsafe { self.emitter.replace(op, &call) };
        Ok(())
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

/// Whether anything nested in `parent` communicates.
fn communicates(parent: Op<'_>) -> bool {
    structure::blocks(parent).flat_map(structure::ops).any(|op| {
        let kind = mpi_op(structure::name(op)).or_else(|| Some(custom_call::target(op)?.op));
        kind.is_some_and(hlolink_contract::Op::communicates) || communicates(op)
    })
}
