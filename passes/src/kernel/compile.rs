//! `--kernel-compile`: turns every kernel that a module brings along into a `kernel.binary`.

#![forbid(unsafe_code)]

use std::collections::{HashMap, HashSet};

use hlolink_cache::Cache;
use hlolink_contract::{Abi, Convention, Platform, brainpy};
use hlolink_dialect::ir::{Error, Id, Op, attributes, structure};
use hlolink_dialect::ops::{Declaration, KernelCall, KernelFunc, Language, Source, SourceOptions};
use melior::ir::operation::OperationLike;

use super::brainpy::{check_call, read_module};
use super::c::inputs::Inputs;
use super::func::gpu::Program;
use super::func::{self, Specialisation};
use super::{c, cuda};
use crate::calls::symbol_name;
use crate::rewriter::Rewriter;
use crate::symbols::{Symbols, references};
use crate::{Options, build, source};

pub fn compile<'c>(
    module: Op<'c>,
    rewriter: &Rewriter,
    options: &Options,
) -> Result<(), Error<'c>> {
    let mut declarations = Vec::new();
    find_work(module, options, &mut declarations);
    if declarations.is_empty() {
        return Ok(());
    }
    let mut compiler = Compiler {
        options,
        cache: Cache::from_environment(),
        symbols: Symbols::of(module),
        built: HashMap::new(),
        taichi: HashMap::new(),
    };
    for call in structure::find_all(module, &["kernel.call"]) {
        let name = compiler.callee(call)?;
        attributes::set(call, "callee", attributes::symbol(call.context(), name));
    }
    erase(module, &declarations, &compiler.symbols, rewriter);
    Ok(())
}

/// The declarations that this pass does away with. BrainPy's convention needs `kernel.taichi` as it is.
fn find_work<'c>(scope: Op<'c>, options: &Options, found: &mut Vec<Op<'c>>) {
    for op in structure::blocks(scope).flat_map(structure::ops) {
        match structure::name(op) {
            "kernel.source" | "kernel.func" | "kernel.variants" => found.push(op),
            "kernel.taichi" if options.abi == Abi::Ffi => found.push(op),
            "func.func" => {}
            _ => find_work(op, options, found),
        }
    }
}

struct Compiler<'a, 'c> {
    options: &'a Options,
    cache: Cache,
    symbols: Symbols<'c>,
    /// Each compiled binary so far, by its declaration.
    built: HashMap<(Id, Option<Specialisation>), Declared<'c>>,
    /// Each Taichi kernel so far, with its binary's name, by its declaration.
    taichi: HashMap<Id, (hlolink_taichi::Kernel, &'c [u8])>,
}

/// A binary's name, with the number of its parameters if only its code tells that.
type Declared<'c> = (&'c [u8], Option<usize>);

/// What goes into a `kernel.binary`.
#[derive(Default)]
struct Built {
    code: Vec<u8>,
    symbol: String,
    convention: Convention,
    /// These three are for CUDA's convention. With no steps, each call gives its own launch.
    entries: String,
    steps: Option<Vec<i64>>,
    scratch_bytes: i64,
}

impl<'c> Compiler<'_, 'c> {
    /// The name of what the call must now call.
    fn callee(&mut self, call: Op<'c>) -> Result<&'c [u8], Error<'c>> {
        let op = self.symbols.callee(call, self.options.platform)?;
        let (declaration, read) = (Declaration::read(op)?, KernelCall::read(call)?);
        let specialisation = match &declaration {
            Declaration::Func(kernel) => {
                kernel.check_call(&read).map_err(|fault| Error::new(call, fault))?;
                // A body's indices mean the same in any layout, but upstream's views and vector ops
                // assume rows. So XLA transposes, unless the body was written for the layout.
                if !kernel.states_a_layout() {
                    ["operand_layouts", "result_layouts"]
                        .into_iter()
                        .for_each(|name| attributes::remove(call, name));
                }
                Some(Specialisation::of(&KernelCall::read(call)?))
            }
            Declaration::Taichi { path, symbol } if self.options.abi == Abi::Ffi => {
                return self.taichi(call, op, path, *symbol);
            }
            Declaration::Source(_) => None,
            _ => return Ok(symbol_name(op).unwrap_or_default()),
        };
        let key = (structure::id(op), specialisation);
        if !self.built.contains_key(&key) {
            let _shown = crate::progress::compiling(symbol_name(op).unwrap_or_default());
            let (built, parameters) = match (&declaration, &key.1) {
                (Declaration::Func(kernel), Some(specialisation)) => {
                    (self.func(op, kernel, specialisation)?, None)
                }
                (Declaration::Source(source), _) => self.source(op, source)?,
                _ => unreachable!("the others have returned"),
            };
            let name = self.declare(op, &built);
            self.built.insert(key.clone(), (name, parameters));
        }
        let ((name, parameters), [inputs, results]) =
            (self.built[&key], [read.input_types().len(), read.buffers.results.len()]);
        match parameters.filter(|&parameters| parameters != inputs + results) {
            Some(parameters) => Err(Error::new(
                call,
                format!(
                    "has {inputs} inputs and {results} results, but its kernel has {parameters} parameters"
                ),
            )),
            None => Ok(name),
        }
    }

    fn func(
        &self,
        op: Op<'c>,
        kernel: &KernelFunc<'c>,
        specialisation: &Specialisation,
    ) -> Result<Built, Error<'c>> {
        let code =
            func::compile(op, kernel, specialisation, &self.symbols, self.options, &self.cache)?;
        let symbol = kernel.name;
        Ok(match self.options.platform {
            Platform::Cpu => Built { code, symbol: symbol.into(), ..Default::default() },
            Platform::Cuda => {
                let Program { ptx, steps, scratch_bytes } = Program::unpack(&code);
                Built {
                    code: ptx,
                    symbol: symbol.into(),
                    convention: Convention::Cuda,
                    entries: func::gpu::entries(symbol, &steps).join(","),
                    steps: Some(steps),
                    scratch_bytes,
                }
            }
        })
    }

    fn source(&self, op: Op<'c>, source: &Source<'c>) -> Result<(Built, Option<usize>), Error<'c>> {
        let platform = match source.language {
            Language::C | Language::Cpp => Platform::Cpu,
            Language::Cuda => Platform::Cuda,
        };
        if platform != self.options.platform {
            let lowered_for = self.options.platform;
            return Err(Error::new(
                op,
                format!(
                    "is for {platform}, but the module is lowered for {lowered_for}; kernel.variants can name one for each"
                ),
            ));
        }
        let name = String::from_utf8_lossy(symbol_name(op).unwrap_or_default());
        let (folder, Options { cpu, gpu, .. }) = (source::folder(op), self.options);
        let inputs = Inputs::resolve(&SourceOptions::read(op)?, &folder)
            .map_err(|fault| Error::new(op, fault))?;
        let built = match platform {
            Platform::Cpu => {
                c::compile(&name, source, &inputs, &folder, cpu, &self.cache).map(|compiled| {
                    let c::Compiled { library, symbol, convention } = compiled;
                    (Built { code: library, symbol, convention, ..Default::default() }, None)
                })
            }
            Platform::Cuda => {
                cuda::compile(&name, source, &inputs, &folder, gpu, &self.cache).map(|image| {
                    let cuda::Image { code, entry, parameters } = image;
                    let (symbol, convention) = (source.symbol.into(), Convention::Cuda);
                    (
                        Built { code, symbol, convention, entries: entry, ..Default::default() },
                        parameters,
                    )
                })
            }
        };
        built.map_err(|fault| Error::new(op, fault))
    }

    fn taichi(
        &mut self,
        call: Op<'c>,
        op: Op<'c>,
        path: &str,
        symbol: Option<&'c str>,
    ) -> Result<&'c [u8], Error<'c>> {
        let symbol = symbol.unwrap_or(brainpy::symbol(self.options.platform));
        let id = structure::id(op);
        if !self.taichi.contains_key(&id) {
            let kernel = read_module(op, &source::folder(op).join(path), symbol)?;
            let (code, convention) = (kernel.pack(), Convention::Taichi);
            let name = self.declare(
                op,
                &Built { code, symbol: symbol.into(), convention, ..Default::default() },
            );
            self.taichi.insert(id, (kernel, name));
        }
        let (kernel, name) = &self.taichi[&id];
        check_call(call, kernel, symbol, self.options.platform).map(|()| *name)
    }

    /// Puts a binary in front of its declaration, and gives its name.
    fn declare(&mut self, op: Op<'c>, built: &Built) -> &'c [u8] {
        let context = op.context();
        let name =
            self.symbols.unused(op, &String::from_utf8_lossy(symbol_name(op).unwrap_or_default()));
        let mut named = vec![
            ("sym_name", attributes::string(context, name)),
            ("code", attributes::byte_tensor(context, &built.code)),
            ("platform", attributes::string(context, &self.options.platform.to_string())),
            ("symbol", attributes::string(context, &built.symbol)),
            ("convention", attributes::string(context, &built.convention.to_string())),
        ];
        let features = self.options.cpu.features().join(",");
        if matches!(built.convention, Convention::Hlolink | Convention::Xla) && !features.is_empty()
        {
            named.push(("features", attributes::string(context, &features)));
        }
        named.extend(
            (!built.entries.is_empty())
                .then(|| ("entries", attributes::string(context, &built.entries))),
        );
        named.extend(
            built.steps.as_ref().map(|steps| ("steps", attributes::i64_array(context, steps))),
        );
        named.extend(
            (built.scratch_bytes > 0)
                .then(|| ("scratch_bytes", attributes::int(context, 64, built.scratch_bytes))),
        );
        self.symbols.add(build::insert(op, "kernel.binary", &[], &[], &named));
        name
    }
}

/// Erases the declarations, and the functions and globals that only they use: XLA could not read those.
fn erase<'c>(module: Op<'c>, declarations: &[Op<'c>], symbols: &Symbols<'c>, rewriter: &Rewriter) {
    let closure = |mut pending: Vec<Op<'c>>| {
        let mut reached = HashMap::new();
        while let Some(op) = pending.pop() {
            if reached.insert(structure::id(op), op).is_none() {
                let named =
                    references(op).into_iter().filter_map(|(user, name)| symbols.find(user, name));
                pending.extend(named.filter(|&op| structure::name(op) != "builtin.module"));
            }
        }
        reached
    };
    let bodies = declarations.iter().copied().filter(|&op| structure::name(op) == "kernel.func");
    let mut dead = closure(bodies.collect());
    let has_helpers = dead.values().any(|&op| structure::name(op) != "kernel.func");
    dead.extend(declarations.iter().map(|&op| (structure::id(op), op)));
    if has_helpers {
        let mut others = Vec::new();
        structure::walk(module, &mut |op| {
            let is_symbol = symbol_name(op).is_some() && structure::name(op) != "builtin.module";
            others.extend((is_symbol && !dead.contains_key(&structure::id(op))).then_some(op));
        });
        let alive: HashSet<_> = closure(others).into_keys().collect();
        dead.retain(|id, _| !alive.contains(id));
    }
    let is_dead = |op: Op<'c>| dead.contains_key(&structure::id(op));
    let mut outermost = Vec::from_iter(dead.values().copied());
    outermost.retain(|&op| op.result_count() == 0 && !structure::ancestors(op).any(is_dead));
    outermost.into_iter().for_each(|op| rewriter.erase(op));
}
