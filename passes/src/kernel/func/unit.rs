//! The module that a kernel is compiled in, and the tools that every step uses on it.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::Once;

use hlolink_dialect::ir::{Error, Op, Val, attributes, structure};
use melior::Context;
use melior::ir::operation::OperationLike;
use melior::ir::{Attribute, BlockLike, Module, Operation, Type, ValueLike};
use melior::pass::PassManager;
use melior::utility::{parse_pass_pipeline, register_all_passes};

use super::dump::Dump;
use super::extract;
use crate::calls::symbol_name;
use crate::rewriter::Rewriter;
use crate::{build, context};

/// The function that the body becomes. Like each outlined loop, it takes the `hlolink_call` first
/// and returns a status.
pub const MAIN: &str = "hlolink.main";

pub type Outcome<'c, T = ()> = Result<T, Failure<'c>>;

/// Why a step failed, unless MLIR has already told the context.
pub struct Failure<'c>(Option<Error<'c>>);

pub struct Unit<'c> {
    pub rewriter: Rewriter,
    /// What the steps have shown of their work, if anyone has asked.
    pub dump: RefCell<Option<Dump>>,
    context: &'c Context,
    module: Module<'c>,
}

impl<'c> Unit<'c> {
    pub fn parse(context: &'c Context, source: &[u8]) -> Outcome<'c, Self> {
        let module = context::parse(context, source, "").ok_or(Failure(None))?;
        // Steps make ops of these by name, which does not load them.
        for dialect in ["arith", "cf", "func", "linalg", "llvm", "memref", "scf", "vector"] {
            context.get_or_load_dialect(dialect);
        }
        // SAFETY: the unit borrows the context, and handles into its module end when it does.
        let rewriter = unsafe { Rewriter::new() };
        Ok(Self { rewriter, dump: RefCell::default(), context, module })
    }

    /// Another module in the same context.
    pub fn sibling(&self, text: &str) -> Outcome<'c, Self> {
        Self::parse(self.context, text.as_bytes())
    }

    pub fn context(&self) -> &'c Context {
        self.context
    }

    pub fn module(&self) -> Op<'c> {
        // SAFETY: steps keep no handle once they return, and the unit outlives them all.
        unsafe { Op::from_raw(self.module.as_operation().to_raw()) }
    }

    /// The function of this name, which an earlier step made.
    pub fn function(&self, name: &str) -> Op<'c> {
        self.symbol(name.as_bytes()).expect("an earlier step made the function")
    }

    /// Runs upstream's passes. That voids every handle into the module.
    pub fn run(&self, passes: &str) -> Outcome<'c> {
        self.run_passes(passes, true)
    }

    /// The same, for passes whose output must be mended before it is valid.
    pub fn run_unverified(&self, passes: &str) -> Outcome<'c> {
        self.run_passes(passes, false)
    }

    fn run_passes(&self, passes: &str, verify: bool) -> Outcome<'c> {
        static REGISTERED: Once = Once::new();
        let manager = PassManager::new(self.context);
        manager.enable_verifier(verify);
        let parse = |passes: &str| {
            parse_pass_pipeline(
                manager.as_operation_pass_manager(),
                &format!("builtin.module({passes})"),
            )
        };
        // A host such as `mlir-opt` has registered them already.
        REGISTERED.call_once(|| {
            parse("convert-to-llvm,lower-vector-mask").unwrap_or_else(|_| register_all_passes())
        });
        parse(passes).map_err(|error| self.error(error))?;
        // SAFETY: the manager and the module are live, and of one context.
        let result =
            unsafe { mlir_sys::mlirPassManagerRunOnOp(manager.to_raw(), self.module().to_raw()) };
        if result.value != 0 { Ok(()) } else { Err(Failure(None)) }
    }

    /// Runs ops of upstream's `transform` dialect. They find the module as `%module`, and `!op` is a handle's type.
    pub fn transform(&self, script: &str) -> Outcome<'c> {
        let script = self.sibling(&format!(
            "!op = !transform.any_op
             module attributes {{transform.with_named_sequence}} {{
               transform.named_sequence @__transform_main(%module: !op {{transform.readonly}}) {{
                 {script}
                 transform.yield
               }}
             }}"
        ))?;
        self.module.body().append_operation(Operation::clone(&script.module()));
        self.run("transform-interpreter{disable-expensive-checks}")?;
        let scripts = structure::find_all(self.module(), &["builtin.module"]);
        scripts.into_iter().for_each(|script| self.rewriter.erase(script));
        Ok(())
    }

    /// Puts the body of a function, which `text` defines, in front of `anchor`. Gives what it returns.
    pub fn expand(
        &self,
        anchor: Op<'c>,
        text: &str,
        arguments: &[Val<'c>],
    ) -> Outcome<'c, Vec<Val<'c>>> {
        let template = self.sibling(text)?;
        let ops = structure::descendants(template.module());
        ops.iter().for_each(|&op| structure::set_location(op, anchor.location()));
        let body = structure::blocks(ops[0]).next().expect("hlolink wrote the function");
        Ok(build::inline_copy(anchor, body, arguments, &self.rewriter))
    }

    /// Adds a line about an op to the report.
    pub fn remark(&self, op: Op<'c>, remark: impl Display) {
        if let Some(dump) = self.dump.borrow_mut().as_mut() {
            dump.remarks.push((extract::origin(op.location()), remark.to_string()));
        }
    }

    /// Adds a file to the dump.
    pub fn show(&self, extension: &'static str, content: impl FnOnce() -> Vec<u8>) {
        if let Some(dump) = self.dump.borrow_mut().as_mut() {
            dump.files.push((extension, content()));
        }
    }

    pub fn is_dumped(&self) -> bool {
        self.dump.borrow().is_some()
    }

    pub fn verify(&self) -> Outcome<'c> {
        if self.module().verify() { Ok(()) } else { Err(Failure(None)) }
    }

    /// Copies in another module's symbols. Where both have one, the other's definition wins, and
    /// ours is erased. The other's declaration does not.
    pub fn absorb(&self, other: &Self) {
        for op in structure::blocks(other.module()).flat_map(structure::ops) {
            match symbol_name(op).and_then(|name| self.symbol(name)) {
                Some(_) if structure::blocks(op).next().is_none() => continue,
                Some(old) => self.rewriter.erase(old),
                None => {}
            }
            self.module.body().append_operation(Operation::clone(&op));
        }
    }

    /// An error about the kernel as a whole.
    pub fn error(&self, message: impl Display) -> Failure<'c> {
        Error::at(self.module().location(), message).into()
    }

    pub fn r#type(&self, text: &str) -> Type<'c> {
        Type::parse(self.context, text).expect("hlolink wrote the type")
    }

    pub fn attribute(&self, text: &str) -> Attribute<'c> {
        Attribute::parse(self.context, text).expect("hlolink wrote the attribute")
    }

    /// An `arith.constant` in front of `anchor`, such as `0 : index`.
    pub fn constant(&self, anchor: Op<'c>, text: &str) -> Val<'c> {
        let value = self.attribute(text);
        let r#type = melior::ir::AttributeLike::r#type(&value);
        build::value(anchor, "arith.constant", &[], r#type, &[("value", value)])
    }

    pub fn index(&self, anchor: Op<'c>, number: i64) -> Val<'c> {
        self.constant(anchor, &format!("{number} : index"))
    }

    /// A `memref.alloc` or a `memref.alloca` of static shape in front of `anchor`. It begins on a cache line.
    pub fn allocate(&self, anchor: Op<'c>, name: &str, r#type: Type<'c>) -> Val<'c> {
        let named = [
            ("operandSegmentSizes", attributes::i32_array(anchor.context(), &[0, 0])),
            ("alignment", attributes::int(anchor.context(), 64, 64)),
        ];
        build::value(anchor, name, &[], r#type, &named)
    }

    /// An op in front of `anchor` whose one result is like its first operand.
    pub fn apply(&self, anchor: Op<'c>, name: &str, operands: &[Val<'c>]) -> Val<'c> {
        build::value(anchor, name, operands, operands[0].r#type(), &[])
    }

    /// Fails the call, from in front of `anchor`, unless an integer is zero, or else unless it is not.
    pub fn assert_zero(&self, anchor: Op<'c>, value: Val<'c>, is_zero: bool, message: &str) {
        let context = anchor.context();
        let zero = self.constant(anchor, &format!("0 : {}", structure::types(&[value])[0]));
        let predicate = [("predicate", attributes::int(context, 64, (!is_zero).into()))];
        let holds =
            build::insert(anchor, "arith.cmpi", &[value, zero], &[self.r#type("i1")], &predicate);
        let message = [("msg", attributes::string(context, message))];
        build::insert(anchor, "cf.assert", &structure::results(holds), &[], &message);
    }

    /// A `func.call` in front of `anchor`.
    pub fn call(
        &self,
        anchor: Op<'c>,
        callee: &str,
        operands: &[Val<'c>],
        result: Type<'c>,
    ) -> Val<'c> {
        let callee = [("callee", attributes::symbol(anchor.context(), callee.as_bytes()))];
        build::value(anchor, "func.call", operands, result, &callee)
    }

    pub fn symbol(&self, name: &[u8]) -> Option<Op<'c>> {
        structure::blocks(self.module())
            .flat_map(structure::ops)
            .find(|&op| symbol_name(op) == Some(name))
    }
}

/// The arguments of a function, or of a loop's body.
pub fn parameters(op: Op<'_>) -> Vec<Val<'_>> {
    structure::blocks(op).next().map(structure::arguments).unwrap_or_default()
}

impl Failure<'_> {
    /// Hands it to the context, where the others are.
    pub fn report(self) {
        self.0.into_iter().for_each(Error::emit);
    }
}

impl<'c> From<Error<'c>> for Failure<'c> {
    fn from(error: Error<'c>) -> Self {
        Self(Some(error))
    }
}
