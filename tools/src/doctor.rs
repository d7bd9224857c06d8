//! `hlolink doctor`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use hlolink_contract::{DType, Platform, SUM_IN_PLACE};

use crate::host::{Found, Kind};
use crate::report;
use crate::runtime::Runtime;

/// Rank 0 prints the findings, and so does any rank whose MPI fails. It fails if no program could run.
pub fn main() -> ExitCode {
    let mpi = examine_mpi();
    let printed = match &mpi {
        Ok(None) => return ExitCode::SUCCESS,
        Ok(Some(findings)) => print_with_the_rest(findings),
        Err(_) => print_with_the_rest("MPI: unusable; see below"),
    };
    let Err(error) = mpi.and(printed) else { return ExitCode::SUCCESS };
    report(&format!("hlolink: error: {error:#}"));
    _ = Runtime::get().map(Runtime::abort);
    ExitCode::FAILURE
}

/// Lines of `name: value`, on rank 0.
fn examine_mpi() -> Result<Option<String>> {
    let runtime = Runtime::get()?;
    let (findings, (rank, size)) = (runtime.describe()?, runtime.place()?);
    try_allreduce(runtime, rank, size)?;
    runtime.finalize().map(|()| (rank == 0).then(|| findings + "\nallreduce: right"))
}

fn print_with_the_rest(mpi: &str) -> Result<()> {
    let hosts = [Kind::Jaxlib, Kind::Pjrt].map(|kind| Found::find(Some(kind), None, Platform::Cpu));
    let [jaxlib, pjrt] = hosts.each_ref().map(|host| match host {
        Ok(Found::Jaxlib { python: path } | Found::Pjrt { plugin: path })
            if path.exists() || path.is_relative() =>
        {
            path.display().to_string()
        }
        Ok(_) => "the file that HLOLINK_PJRT_PLUGIN names is missing".into(),
        Err(error) => error.to_string(),
    });
    let others = format!(
        "jaxlib: {jaxlib}\nPJRT plugin: {pjrt}\nNVRTC: {}\ncache: {}",
        hlolink_passes::describe_nvrtc(),
        cache()
    );
    let findings = mpi.lines().chain(others.lines()).filter_map(|line| line.split_once(": "));
    let table: String = findings.map(|(name, value)| format!("{name:16}{value}\n")).collect();
    std::io::stdout().write_all(table.as_bytes()).context("cannot print the findings")?;
    ensure!(hosts.iter().any(Result::is_ok), "no XLA is installed; `pip install jax`");
    Ok(())
}

/// Calls a target directly, so that MPI is tested even where no XLA is installed.
fn try_allreduce(runtime: &Runtime, rank: i32, size: i32) -> Result<()> {
    let is_sum = |name: &str| SUM_IN_PLACE.contains(&(name, DType::F64));
    let target = runtime.targets().iter().find(|target| target.name().to_str().is_ok_and(is_sum));
    let handler = target.context("the runtime lacks its sum")?.handler;
    let (count, own, mut sum) = (1i32, f64::from(rank + 1), 0.0);
    // SAFETY: this target takes a count and that many doubles, and writes as many.
    unsafe {
        let handler = std::mem::transmute::<
            *const std::ffi::c_void,
            unsafe extern "C" fn(&mut f64, &[*const u8; 2]),
        >(handler);
        handler(&mut sum, &[(&raw const count).cast(), (&raw const own).cast()]);
    }
    let expected = f64::from(size) * f64::from(size + 1) / 2.0;
    ensure!(sum == expected, "rank {rank}: an allreduce gave {sum}, not {expected}");
    Ok(())
}

fn cache() -> String {
    let cache = hlolink_cache::Cache::from_environment();
    let Some(folder) = cache.folder() else { return "no folder; set HLOLINK_CACHE_DIR".into() };
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    let is_writable =
        nearest.is_dir() && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok();
    format!(
        "{} ({})",
        folder.display(),
        if is_writable { "writable" } else { "not writable; set HLOLINK_CACHE_DIR" }
    )
}
