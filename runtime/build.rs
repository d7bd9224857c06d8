//! Builds an MPI adapter for each family that is installed and one for the standard ABI, for the runtime to embed.

#![forbid(unsafe_code)]

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use hlolink_build::nested::{Nested, cross_target};
use hlolink_build::{Missing, out_dir, output};

const ADAPTER: &str = "libhlolink_mpi_adapter.so";

fn main() {
    hlolink_build::run(build);
}

fn build() -> anyhow::Result<()> {
    // MPI and the C library hold hooks into the runtime until the process ends.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-changed=../common/contract");
    println!("cargo:rerun-if-changed=mpi-abi");
    println!("cargo:rerun-if-changed=mpi-adapter");
    println!("cargo:rerun-if-env-changed=MPICC");
    let installed = installed()?;
    for family in ["openmpi", "mpich"] {
        let adapter = out_dir().join(format!("libhlolink_mpi_{family}.so"));
        let mpi = installed.iter().find(|mpi| mpi.family == family);
        match mpi {
            Some(mpi) => mpi.build_adapter(&adapter)?,
            None => fs::write(&adapter, "")?,
        }
        println!(
            "cargo:rustc-env=HLOLINK_LIBDIR_{}={}",
            family.to_uppercase(),
            mpi.map_or("", |mpi| &mpi.libdir)
        );
    }
    if installed.is_empty() {
        println!(
            "cargo:warning=no mpicc was found, so this runtime serves only MPI's standard ABI"
        );
    }
    let nested = Nested::new("mpi-adapter", "standard");
    let adapter = out_dir().join("libhlolink_mpi_standard.so");
    nested.build(nested.cargo("build").arg("--no-default-features"), ADAPTER, &adapter)
}

/// `MPICC=none` asks for none.
fn installed() -> anyhow::Result<Vec<Installed>> {
    let named = env::var("MPICC").ok();
    if named.as_deref() == Some("none") {
        return Ok(Vec::new());
    }
    // This machine's own MPIs are of no use on another kind.
    if cross_target().is_some() {
        return Ok(Vec::from_iter(named.and_then(Installed::probe)));
    }
    let compilers =
        named.into_iter().chain(["mpicc", "mpicc.openmpi", "mpicc.mpich"].map(String::from));
    let installed: Vec<_> = compilers.filter_map(Installed::probe).collect();
    // Whoever has a launcher means to use it.
    if installed.is_empty()
        && let Ok(launcher) = output(Command::new("mpirun").arg("--version"))
    {
        let package = if launcher.contains("HYDRA") { "libmpich-dev" } else { "libopenmpi-dev" };
        let advice = "or set MPICC to your MPI's compiler, or to 'none' to do without MPI";
        return Err(Missing(format!("{package}, {advice}")).into());
    }
    Ok(installed)
}

struct Installed {
    compiler: String,
    family: &'static str,
    libdir: String,
}

impl Installed {
    fn probe(compiler: String) -> Option<Self> {
        let flags = output(Command::new(&compiler).arg("-show")).ok()?;
        let macros = output(Command::new(&compiler).args([
            "-E",
            "-dM",
            "-include",
            "mpi.h",
            "-xc",
            "/dev/null",
        ]))
        .ok()?;
        let (_, family) = [("#define OPEN_MPI ", "openmpi"), ("#define MPICH", "mpich")]
            .into_iter()
            .find(|(definition, _)| macros.contains(definition))?;
        let libdir =
            flags.split_whitespace().find_map(|flag| flag.strip_prefix("-L")).unwrap_or_default();
        Some(Self { compiler, family, libdir: libdir.trim_matches('"').into() })
    }

    fn build_adapter(&self, to: &Path) -> anyhow::Result<()> {
        // `mpi-sys` does not rebuild when MPICC changes, so each MPI gets a folder of its own.
        let folder = format!("{}{}", self.family, self.libdir.replace('/', "-"));
        let nested = Nested::new("mpi-adapter", &folder);
        let mut cargo = nested.cargo("build");
        cargo.env("MPICC", &self.compiler).env_remove("MPI_PKG_CONFIG");
        nested.build(&mut cargo, ADAPTER, to).map_err(|error| {
            let is_libclang = error.to_string().contains("Unable to find libclang");
            if is_libclang { Missing("libclang-dev".into()).into() } else { error }
        })?;
        // `make build` takes the adapters from here.
        Ok(fs::copy(to, hlolink_build::nested::root().join(to.file_name().unwrap_or_default()))
            .map(drop)?)
    }
}
