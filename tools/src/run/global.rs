//! `--global`: the files hold whole arrays, and the program takes and returns shards.

#![forbid(unsafe_code)]

use anyhow::{Context, Result, ensure};
use hlolink_contract::TensorType;
use hlolink_passes::export::{self, Port, Tiling};
use hlolink_passes::{Options, Program};

use crate::export::{Module, label};
use crate::shard::Sharded;

/// How the program's arrays relate to the whole ones.
pub struct Global {
    pub arguments: Vec<Sharded>,
    /// Nothing stands for a result that every rank has whole.
    results: Vec<Option<Sharded>>,
}

/// Lowers a module that needs no more partitioning, so that it returns the shards of all ranks.
pub fn prepare(module: &Module, options: &Options, ranks: i32) -> Result<(Program, Global)> {
    let (name, interface) = (&module.name, &module.interface);
    let cannot = |role: &str, index, port: &Port| {
        format!("--global cannot place {role} {} of '{name}'", label(index, port))
    };
    let known = |role, ports: &[Port], tilings: Vec<Option<Tiling>>| {
        let mut known = Vec::new();
        for (index, (port, tiling)) in ports.iter().zip(tilings).enumerate() {
            let mend = "the module does not say which rank holds which part; use --collectives";
            known.push(tiling.context(mend).with_context(|| cannot(role, index, port))?);
        }
        anyhow::Ok(known)
    };
    let [inputs, outputs] = module.tilings();
    let inputs = known("argument", &interface.arguments, inputs)?;
    let outputs = known("result", &interface.results, outputs)?;

    let gathered: Vec<_> = (interface.results.iter().zip(&outputs))
        .filter(|(_, tiling)| is_cut(tiling))
        .map(|(port, _)| port.position)
        .collect();
    let program = if gathered.is_empty() {
        hlolink_passes::prepare(&module.source, name, options)?
    } else {
        let text = export::gather_results(&module.source, name, &gathered, ranks.into())?;
        hlolink_passes::prepare(text.as_bytes(), name, &options.clone().collectives(false))?
    };
    ensure!(
        program.arguments.len() == inputs.len() && program.results.len() == outputs.len(),
        "XLA has changed the number of arguments or results of '{name}'"
    );

    let mut global = Global { arguments: Vec::new(), results: Vec::new() };
    for (index, port) in interface.arguments.iter().enumerate() {
        let sharded = Sharded::new(port.r#type(), &inputs[index], &program.arguments[index], ranks);
        global.arguments.push(sharded.with_context(|| cannot("argument", index, port))?);
    }
    for (index, port) in interface.results.iter().enumerate() {
        let mut shard = program.results[index].clone();
        if is_cut(&outputs[index]) {
            shard.dims[0] /= i64::from(ranks);
        }
        let sharded = Sharded::new(port.r#type(), &outputs[index], &shard, ranks)
            .with_context(|| cannot("result", index, port))?;
        global.results.push(Some(sharded).filter(|_| is_cut(&outputs[index])));
    }
    Ok((program, global))
}

impl Global {
    /// Turns the program's results, and their types, into whole ones.
    pub fn join(&self, types: &mut [TensorType], results: &mut [Vec<u8>]) {
        for (index, sharded) in self.results.iter().enumerate() {
            if let Some(sharded) = sharded {
                results[index] = sharded.join(&results[index]);
                types[index] = sharded.whole.clone();
            }
        }
    }
}

fn is_cut(tiling: &Tiling) -> bool {
    tiling.counts.iter().any(|&count| count > 1)
}
