//! Builds an MPI adapter for each family that is installed, for the runtime to embed.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use hlolink_build::nested::Nested;
use hlolink_build::{out_dir, output};

fn main() -> anyhow::Result<()> {
    // MPI and the C library hold hooks into the runtime until the process ends.
    println!("cargo:rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-changed=mpi-abi");
    println!("cargo:rerun-if-changed=mpi-adapter");
    println!("cargo:rerun-if-env-changed=MPICC");
    let compilers = env::var("MPICC")
        .into_iter()
        .chain(["mpicc", "mpicc.openmpi", "mpicc.mpich"].map(String::from));
    let installed: Vec<_> = compilers.filter_map(Installed::probe).collect();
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
        println!("cargo:warning=no mpicc was found, so this runtime will run on one rank only");
    }
    Ok(())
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
        nested.build(&mut cargo, "libhlolink_mpi_adapter.so", to)?;
        // `make build` takes the adapters from here.
        Ok(fs::copy(to, hlolink_build::nested::root().join(to.file_name().unwrap_or_default()))
            .map(drop)?)
    }
}
