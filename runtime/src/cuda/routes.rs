//! How a communicator's device buffers travel. Its ranks agree on that at their first collective.

use std::collections::HashSet;

use bytemuck::{Pod, Zeroable};
use hlolink_contract::{DType, Mpi, Op};

use super::nccl::{self, Nccl};
use super::{Stream, driver};
use crate::error::{Error, Result, report};
use crate::mpi::{self, Comm};
use crate::settings::{GpuRoute, settings};

#[derive(Clone, Copy)]
pub struct Routes {
    nccl: Option<Nccl>,
    is_direct: bool,
}

/// How one call travels.
#[derive(Clone, Copy)]
pub enum Way {
    Nccl(Nccl),
    /// MPI gets the device's addresses.
    Direct,
    Staged,
}

/// What a rank tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    /// Zeros for no device.
    device: [u8; 16],
    /// Its version, or zero.
    nccl: i32,
    is_aware: i32,
    asked: i32,
}

/// Why each of the two faster routes cannot be taken, if it cannot.
struct Obstacles {
    nccl: Option<String>,
    direct: Option<String>,
}

impl Routes {
    pub const STAGED: Self = Self { nccl: None, is_direct: false };

    /// Every rank of `comm` must call this.
    pub fn agree(comm: Comm, stream: &Stream) -> Result<Self> {
        let obstacles = Obstacles::find(comm, driver::uuid(stream.device()?)?)?;
        let nccl =
            match obstacles.nccl.is_none().then(|| Nccl::connect(comm, stream)).transpose()? {
                Some(Err(error)) if settings()?.gpu_route == GpuRoute::Nccl => return Err(error),
                Some(Err(error)) => {
                    report(&format!(
                        "hlolink: {}using MPI in place of NCCL: {error}",
                        mpi::rank_prefix()
                    ));
                    None
                }
                connected => connected.and_then(Result::ok),
            };
        Ok(Self { nccl, is_direct: obstacles.direct.is_none() })
    }

    /// The best way that serves all of a call's element types, and buffers of so many bytes.
    pub fn choose(
        self,
        call: &Mpi<'_>,
        mut dtypes: impl ExactSizeIterator<Item = DType> + Clone,
        bytes: usize,
    ) -> Way {
        match self.nccl {
            Some(nccl) if dtypes.clone().all(|dtype| nccl::serves(call, dtype)) => Way::Nccl(nccl),
            // Several tensors are staged as one message.
            _ if self.is_direct
                && dtypes.len() == 1
                && dtypes.all(|dtype| mpi::serves_device(call, dtype, bytes)) =>
            {
                Way::Direct
            }
            _ => Way::Staged,
        }
    }
}

/// Whether this rank hands a message's device memory to MPI. Its peer need not.
pub fn allows_direct() -> Result<bool> {
    match (settings()?.gpu_route, mpi::is_cuda_aware()) {
        (GpuRoute::Direct, false) => Err(refusal(GpuRoute::Direct, NOT_AWARE)),
        (asked, is_aware) => Ok(is_aware && asked != GpuRoute::Staged),
    }
}

/// The route that ranks on these devices would take, for people to read. Every rank must call this.
pub fn survey(comm: Option<Comm>, device: Option<i32>) -> Result<String> {
    let Some(comm) = comm else {
        return Ok("none is needed, since one rank's data stays on its device".into());
    };
    let device = device.and_then(|device| driver::uuid(device).ok()).unwrap_or_default();
    let Obstacles { nccl, direct } = Obstacles::find(comm, device)?;
    let rest = direct
        .map_or("CUDA-aware MPI".into(), |why| format!("staging through the host, since {why}"));
    Ok(match nccl {
        None => format!("NCCL; for what it lacks, {rest}"),
        Some(why) => format!("{rest}; not NCCL, since {why}"),
    })
}

const NOT_AWARE: &str = "MPI does not say that it is CUDA-aware";

impl Obstacles {
    fn find(comm: Comm, device: [u8; 16]) -> Result<Self> {
        let asked = settings()?.gpu_route;
        let wants_nccl = matches!(asked, GpuRoute::Auto | GpuRoute::Nccl) && device != [0; 16];
        let version = wants_nccl.then(nccl::version);
        let own = Offer {
            device,
            nccl: version.clone().and_then(Result::ok).unwrap_or(0),
            is_aware: mpi::is_cuda_aware().into(),
            asked: asked as i32,
        };
        let mut all = vec![own; comm.place()?.1];
        comm.move_blocks(
            Op::Allgather,
            bytemuck::bytes_of(&own),
            bytemuck::cast_slice_mut(&mut all),
            0,
        )?;
        if all.iter().any(|offer| offer.asked != own.asked) {
            return Err(Error::Mismatch("HLOLINK_GPU_ROUTE differs between the ranks".into()));
        }
        let overruled = || Some(format!("HLOLINK_GPU_ROUTE is {asked}"));
        let devices: HashSet<_> = all.iter().map(|offer| offer.device).collect();
        let nccl = match version {
            _ if matches!(asked, GpuRoute::Direct | GpuRoute::Staged) => overruled(),
            _ if devices.contains(&[0; 16]) => Some("a rank has no GPU".into()),
            Some(Err(error)) => Some(error.to_string()),
            _ if all.iter().any(|offer| offer.nccl != own.nccl) => {
                Some("another rank lacks this version of NCCL".into())
            }
            _ => (devices.len() < all.len()).then(|| "two ranks share a GPU".into()),
        };
        let direct = match asked {
            GpuRoute::Staged => overruled(),
            _ => all.iter().any(|offer| offer.is_aware == 0).then(|| NOT_AWARE.into()),
        };
        match (asked, &nccl, &direct) {
            (GpuRoute::Nccl, Some(why), _) | (GpuRoute::Direct, _, Some(why)) => {
                Err(refusal(asked, why))
            }
            _ => Ok(Self { nccl, direct }),
        }
    }
}

fn refusal(asked: GpuRoute, why: &str) -> Error {
    Error::Unavailable(format!("HLOLINK_GPU_ROUTE is {asked}, but {why}"))
}
