//! XLA's own steps on a module, each of which `jaxlib_steps.py` runs in a child process.
//!
//! The child joins no job, and its crash on a damaged module is only an error here.

#![forbid(unsafe_code)]

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail};
use hlolink_passes::export::{Tiling, Unpartitioned};
use hlolink_passes::messages::shorten;
use hlolink_wheels::python;
use serde::Deserialize;
use serde_json::{Value, json};

/// A Python that has jaxlib.
pub struct Steps(PathBuf);

/// What became of a portable artifact.
pub enum Artifact {
    Text(String),
    /// The newest StableHLO that this jaxlib reads.
    TooNewFor(String),
}

/// The program of one device.
pub struct Partitioned {
    pub text: String,
    /// Those of the arguments and of the results, tokens too, where their shardings are tilings.
    pub tilings: [Vec<Option<Tiling>>; 2],
}

/// A tiling's counts and holders.
type RawTiling = (Vec<i64>, Vec<i64>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    module: String,
    tilings: [Vec<Option<RawTiling>>; 2],
    too_new_for: Option<String>,
    error: Option<String>,
}

impl Steps {
    /// `need` says what jaxlib is needed for, as in `reading it`.
    pub fn find(need: &str) -> Result<Self> {
        let found = python::find("jaxlib").with_context(|| {
            format!("{need} needs jaxlib; `pip install jax` (looked in {})", python::searched())
        })?;
        Ok(Self(found.python))
    }

    pub fn read_artifact(&self, artifact: &[u8], version: &[u32]) -> Result<Artifact> {
        let reply = self.run("read_artifact", &json!({"version": version}), artifact)?;
        Ok(reply.too_new_for.map_or(Artifact::Text(reply.module), Artifact::TooNewFor))
    }

    pub fn read_bytecode(&self, bytecode: &[u8]) -> Result<String> {
        Ok(self.run("read_bytecode", &json!({}), bytecode)?.module)
    }

    /// Works out every shape from those of the arguments, and checks the module's assertions on them.
    pub fn refine(&self, text: &str) -> Result<String> {
        let _shown = crate::progress::show("XLA is refining the module's shapes");
        Ok(self.run("refine", &json!({}), text.as_bytes())?.module)
    }

    pub fn partition(&self, module: &Unpartitioned, devices: i64) -> Result<Partitioned> {
        let _shown = crate::progress::show("XLA is partitioning the module");
        let options = json!({"devices": devices, "is_open": module.is_open});
        let reply = self.run("partition", &options, module.text.as_bytes())?;
        let tiling =
            |raw: Option<RawTiling>| raw.map(|(counts, holders)| Tiling { counts, holders });
        let tilings = reply.tilings.map(|side| side.into_iter().map(tiling).collect());
        Ok(Partitioned { text: reply.module, tilings })
    }

    fn run(&self, step: &str, options: &Value, module: &[u8]) -> Result<Reply> {
        let mut command = python::command(&self.0, include_str!("jaxlib_steps.py"));
        // The user's flags are for the run, and could turn off the dump that partitioning reads.
        command.arg(step).env_remove("XLA_FLAGS").env("TF_CPP_MIN_LOG_LEVEL", "2");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            command.spawn().with_context(|| format!("cannot run '{}'", self.0.display()))?;
        let mut input = child.stdin.take().expect("it was piped");
        let output = std::thread::scope(|scope| {
            // If the child has gone, its status says more than this error would.
            scope
                .spawn(move || writeln!(input, "{options}").and_then(|()| input.write_all(module)));
            child.wait_with_output()
        })?;
        // Whatever else prints in that Python does so before the reply.
        let last_line = output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n').next();
        let Ok(reply) = serde_json::from_slice::<Reply>(last_line.unwrap_or_default()) else {
            let log = String::from_utf8_lossy(&output.stderr);
            // The stack of a failed check means nothing to a user.
            let log = log.split("*** Check failure stack trace").next().unwrap_or_default();
            bail!(
                "{}",
                shorten(format!("jaxlib ended early ({})\n{log}", output.status).trim_end())
            );
        };
        match reply.error {
            Some(message) => Err(super::message::tidy(anyhow!(without_notes(&message)))),
            None => Ok(reply),
        }
    }
}

/// MLIR follows an error with a note for each frame of the stack that made the op.
fn without_notes(message: &str) -> String {
    let lines: Vec<_> = message.lines().take_while(|line| !line.contains(": note: ")).collect();
    if lines.is_empty() { message.into() } else { lines.join("\n") }
}
