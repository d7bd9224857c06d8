//! How a communicator's device buffers travel. Its ranks agree on that at their first collective.

#![forbid(unsafe_code)]

use std::collections::HashSet;

use bytemuck::{Pod, Zeroable};
use hlolink_contract::Collective;

use crate::buffer::Buffer;
use crate::device::{Device, Stream};
use crate::error::{Error, Result, report};
use crate::mpi::{self, Comm};
use crate::settings::{GpuRoute, Settings};
use crate::transport::DeviceRoute;
use crate::transport::nccl::{self, Nccl};

const NO_DEVICE: [u8; 16] = [0; 16];

/// Those that all ranks can take, besides staging.
pub struct DeviceRoutes {
    pub nccl: Option<Nccl>,
    is_direct: bool,
}

/// What a rank tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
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

impl DeviceRoutes {
    /// Every rank of `comm` must call this.
    pub fn agree(comm: &Comm, settings: &Settings, stream: &Stream) -> Result<Self> {
        let uuid = stream.device.uuid(stream.ordinal()?)?;
        let obstacles = Obstacles::find(comm, settings, stream.device, uuid)?;
        let mut routes = Self { nccl: None, is_direct: obstacles.direct.is_none() };
        if obstacles.nccl.is_some() {
            return Ok(routes);
        }
        match Nccl::connect(comm, stream)? {
            Ok(nccl) => routes.nccl = Some(nccl),
            Err(error) if settings.gpu_route == GpuRoute::Nccl => return Err(error),
            Err(error) => {
                report(&format!(
                    "hlolink: {}using MPI in place of NCCL: {error}",
                    mpi::rank_prefix()
                ));
            }
        }
        Ok(routes)
    }

    /// The best route that serves all of a call's results, and buffers of so many bytes.
    pub fn choose(
        &self,
        collective: Collective,
        results: &[Buffer<'_>],
        bytes: usize,
    ) -> DeviceRoute {
        let suits_nccl = |result: &Buffer<'_>| nccl::serves(collective, result.shape().dtype);
        match results {
            _ if self.nccl.is_some() && results.iter().all(suits_nccl) => DeviceRoute::Nccl,
            [only]
                if self.is_direct && mpi::serves_device(collective, only.shape().dtype, bytes) =>
            {
                DeviceRoute::Direct
            }
            // Several tensors are staged as one message.
            _ => DeviceRoute::Staged,
        }
    }
}

/// Whether this rank hands a message's device memory to MPI. Its peer need not.
pub fn allows_direct(settings: &Settings, device: &dyn Device) -> Result<bool> {
    match (settings.gpu_route, device.is_known_to_mpi()) {
        (GpuRoute::Direct, false) => Err(refusal(GpuRoute::Direct, &not_aware(device))),
        (asked, is_aware) => Ok(is_aware && asked != GpuRoute::Staged),
    }
}

/// The route that ranks on these devices would take, for people to read. Every rank must call this.
pub fn survey(
    comm: Option<&Comm>,
    settings: &Settings,
    device: &dyn Device,
    ordinal: Option<usize>,
) -> Result<String> {
    let Some(comm) = comm else {
        return Ok("none is needed, since one rank's data stays on its device".into());
    };
    let uuid = ordinal.and_then(|ordinal| device.uuid(ordinal).ok()).unwrap_or(NO_DEVICE);
    let Obstacles { nccl, direct } = Obstacles::find(comm, settings, device, uuid)?;
    let rest = match direct {
        None => format!("{}-aware MPI", device.name()),
        Some(why) => format!("staging through the host, since {why}"),
    };
    Ok(match nccl {
        None => format!("NCCL; for what it lacks, {rest}"),
        Some(why) => format!("{rest}; not NCCL, since {why}"),
    })
}

impl Obstacles {
    fn find(comm: &Comm, settings: &Settings, device: &dyn Device, uuid: [u8; 16]) -> Result<Self> {
        let asked = settings.gpu_route;
        let wants_nccl = matches!(asked, GpuRoute::Auto | GpuRoute::Nccl);
        let version = if wants_nccl && uuid != NO_DEVICE && device.is_known_to_nccl() {
            nccl::version()
        } else {
            Err(Error::Unavailable(format!("NCCL does not run on {}", device.name())))
        };
        let own = Offer {
            device: uuid,
            nccl: version.clone().unwrap_or(0),
            is_aware: device.is_known_to_mpi().into(),
            asked: asked as i32,
        };
        let all = comm.allgather(&own)?;
        if all.iter().any(|offer| offer.asked != own.asked) {
            return Err(Error::Mismatch("HLOLINK_GPU_ROUTE differs between the ranks".into()));
        }
        let overruled = || Some(format!("HLOLINK_GPU_ROUTE is {asked}"));
        let devices: HashSet<_> = all.iter().map(|offer| offer.device).collect();
        let nccl = if !wants_nccl {
            overruled()
        } else if devices.contains(&NO_DEVICE) {
            Some("a rank has no GPU".into())
        } else if let Err(error) = version {
            Some(error.to_string())
        } else if all.iter().any(|offer| offer.nccl != own.nccl) {
            Some("another rank lacks this version of NCCL".into())
        } else if devices.len() < all.len() {
            Some("two ranks share a GPU".into())
        } else {
            None
        };
        let direct = if asked == GpuRoute::Staged {
            overruled()
        } else if all.iter().any(|offer| offer.is_aware == 0) {
            Some(not_aware(device))
        } else {
            None
        };
        match (asked, &nccl, &direct) {
            (GpuRoute::Nccl, Some(why), _) | (GpuRoute::Direct, _, Some(why)) => {
                Err(refusal(asked, why))
            }
            _ => Ok(Self { nccl, direct }),
        }
    }
}

fn not_aware(device: &dyn Device) -> String {
    format!("MPI does not say that it is {}-aware", device.name())
}

fn refusal(asked: GpuRoute, why: &str) -> Error {
    Error::Unavailable(format!("HLOLINK_GPU_ROUTE is {asked}, but {why}"))
}
