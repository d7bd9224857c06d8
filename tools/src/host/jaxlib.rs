//! The jaxlib host: `jaxlib_host.py` in a child process, which is the one that joins the MPI job.
//!
//! The two talk over a socket, in lines of JSON that raw bytes follow.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;

use anyhow::{Context, Result, anyhow, bail};
use hlolink_passes::{Platform, Program};
use serde::Deserialize;
use serde_json::json;

use super::Host;
use super::platform::{Facts, facts};
use crate::dtypes::names;
use crate::progress::Shown;
use crate::runtime;
use hlolink_wheels::python;

pub struct Jaxlib {
    child: Child,
    channel: BufReader<UnixStream>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reply {
    Place(i32, i32),
    Compiled(()),
    /// The lengths of the results.
    Results(Vec<usize>),
    Finalized(()),
    Error(String),
}

impl Jaxlib {
    pub fn start(python: &Path, folder: &Path, platform: Platform) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        rustix::io::fcntl_setfd(&theirs, rustix::io::FdFlags::empty())?;
        let Facts { device_function, jax_package, .. } = facts(platform);
        let described = json!({
            "name": platform.name(),
            "device_function": device_function,
            "jax_package": jax_package,
        });
        let mut command = python::command(python, include_str!("jaxlib_host.py"));
        command
            .arg(theirs.as_raw_fd().to_string())
            .arg(runtime::path()?)
            .arg(folder)
            .arg(described.to_string());
        // SAFETY: `prctl` is safe between fork and exec. It keeps a rank from outliving a killed parent.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                Ok(())
            })
        };
        let child =
            command.spawn().with_context(|| format!("cannot run '{}'", python.display()))?;
        Ok(Self { child, channel: BufReader::new(ours) })
    }

    fn receive(&mut self) -> Result<Reply> {
        let mut line = String::new();
        _ = self.channel.read_line(&mut line);
        match serde_json::from_str(&line) {
            Ok(Reply::Error(message)) => Err(anyhow!(message)),
            Ok(reply) => Ok(reply),
            Err(_) => Err(self.ended()),
        }
    }

    fn ended(&mut self) -> anyhow::Error {
        _ = self.channel.get_ref().shutdown(Shutdown::Both);
        match self.child.wait() {
            Ok(status) => anyhow!("the jaxlib host ended early ({status})"),
            Err(error) => error.into(),
        }
    }
}

impl Host for Jaxlib {
    fn place(&mut self) -> Result<(i32, i32)> {
        let Reply::Place(rank, size) = self.receive()? else {
            bail!("the jaxlib host did not give its rank")
        };
        Ok((rank, size))
    }

    fn execute(
        &mut self,
        program: &Program,
        inputs: Vec<Vec<u8>>,
        compiling: Shown,
    ) -> Result<Vec<Vec<u8>>> {
        let arguments: Vec<_> = program
            .arguments
            .iter()
            .map(|r#type| json!([names(r#type.dtype).numpy, r#type.dims]))
            .collect();
        let request = format!("{}\n", json!({"module": program.text, "arguments": arguments}));
        // If the child has gone, its last words or its status say more than this error would.
        _ = [request.into_bytes()]
            .into_iter()
            .chain(inputs)
            .try_for_each(|bytes| self.channel.get_ref().write_all(&bytes));
        let Reply::Compiled(()) = self.receive().map_err(super::message::tidy)? else {
            bail!("the jaxlib host did not compile")
        };
        drop(compiling);
        let Reply::Results(lengths) = self.receive()? else {
            bail!("the jaxlib host gave no results")
        };
        if !lengths.iter().copied().eq(program.results.iter().map(|r#type| r#type.bytes())) {
            bail!("jaxlib's results do not have the types that @main declares");
        }
        let mut results: Vec<_> = lengths.into_iter().map(|length| vec![0; length]).collect();
        let is_whole = results.iter_mut().all(|result| self.channel.read_exact(result).is_ok());
        if is_whole { Ok(results) } else { Err(self.ended()) }
    }

    fn finalize(&mut self) -> Result<()> {
        _ = self.channel.get_ref().write_all(b"finalize\n");
        let Reply::Finalized(()) = self.receive()? else {
            bail!("the jaxlib host did not finalize")
        };
        if self.child.wait()?.success() { Ok(()) } else { Err(self.ended()) }
    }

    /// The child aborts the job when its channel closes.
    fn abort(&mut self) {
        self.ended();
    }
}
