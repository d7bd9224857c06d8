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
pub struct Offer {
    device: [u8; 16],
    /// Its version, or zero.
    nccl: i32,
    is_aware: i32,
    asked: i32,
}

impl DeviceRoutes {
    /// Every rank of `comm` must call this.
    pub fn agree(comm: &Comm, settings: &Settings, stream: &Stream) -> Result<Self> {
        let offers = comm.allgather(&Offer::on(settings, stream)?)?;
        let is_direct = settings.gpu_route == GpuRoute::Direct;
        let mut routes = Self { nccl: None, is_direct };
        if obstacle_to_nccl(&offers, settings, stream.device)?.is_some() {
            return Ok(routes);
        }
        match Nccl::connect(comm, stream)? {
            Ok(nccl) => routes.nccl = Some(nccl),
            Err(error) => do_without_nccl(settings, error)?,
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
            [_] if self.is_direct && mpi::serves_device(collective, bytes) => DeviceRoute::Direct,
            // Several tensors are staged as one message.
            _ => DeviceRoute::Staged,
        }
    }
}

impl Offer {
    pub fn on(settings: &Settings, stream: &Stream) -> Result<Self> {
        Ok(Self::new(settings, stream.device, stream.device.uuid(stream.ordinal()?)?))
    }

    /// It asks only about the route that may be taken, since some MPIs fail on the very question.
    fn new(settings: &Settings, device: &dyn Device, uuid: [u8; 16]) -> Self {
        let asked = settings.gpu_route;
        let has_nccl = uuid != NO_DEVICE && may_use_nccl(settings, device);
        Self {
            device: uuid,
            nccl: if has_nccl { nccl::version().unwrap_or(0) } else { 0 },
            is_aware: (asked == GpuRoute::Direct && device.is_known_to_mpi()).into(),
            asked: asked as i32,
        }
    }
}

/// Whether this rank hands a message's device memory to MPI. Its peer need not.
pub fn allows_direct(settings: &Settings, device: &dyn Device) -> Result<bool> {
    let is_asked = settings.gpu_route == GpuRoute::Direct;
    if is_asked && !device.is_known_to_mpi() {
        return Err(refusal(GpuRoute::Direct, &not_aware(device)));
    }
    Ok(is_asked)
}

/// Whether this rank offers NCCL for its messages.
pub fn allows_nccl(settings: &Settings, device: &dyn Device) -> Result<bool> {
    if !may_use_nccl(settings, device) {
        return Ok(false);
    }
    match nccl::version() {
        Err(error) if settings.gpu_route == GpuRoute::Nccl => {
            Err(refusal(GpuRoute::Nccl, &error.to_string()))
        }
        version => Ok(version.is_ok()),
    }
}

/// Why ranks with these offers do not use NCCL, if they do not. Fails if they cannot take the route that is asked for.
pub fn obstacle_to_nccl(
    offers: &[Offer],
    settings: &Settings,
    device: &dyn Device,
) -> Result<Option<String>> {
    let asked = settings.gpu_route;
    if offers.iter().any(|offer| offer.asked != asked as i32) {
        return Err(Error::Mismatch("HLOLINK_GPU_ROUTE differs between the ranks".into()));
    }
    if asked == GpuRoute::Direct && offers.iter().any(|offer| offer.is_aware == 0) {
        return Err(refusal(asked, &not_aware(device)));
    }
    let devices: HashSet<_> = offers.iter().map(|offer| offer.device).collect();
    let why = if matches!(asked, GpuRoute::Direct | GpuRoute::Staged) {
        format!("HLOLINK_GPU_ROUTE is {asked}")
    } else if devices.contains(&NO_DEVICE) {
        "a rank has no GPU".into()
    } else if !device.is_known_to_nccl() {
        format!("NCCL does not run on {}", device.name())
    } else if let Err(error) = nccl::version() {
        error.to_string()
    } else if offers.iter().any(|offer| offer.nccl != offers[0].nccl) {
        "another rank lacks this version of NCCL".into()
    } else if devices.len() < offers.len() {
        "two ranks share a GPU".into()
    } else {
        return Ok(None);
    };
    if asked == GpuRoute::Nccl { Err(refusal(asked, &why)) } else { Ok(Some(why)) }
}

/// For NCCL's failure to start: an error if NCCL was asked for, and else a notice.
pub fn do_without_nccl(settings: &Settings, error: Error) -> Result<()> {
    if settings.gpu_route == GpuRoute::Nccl {
        return Err(error);
    }
    report(&format!("hlolink: {}using MPI in place of NCCL: {error}", mpi::rank_prefix()));
    Ok(())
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
    let offers = comm.allgather(&Offer::new(settings, device, uuid))?;
    Ok(match obstacle_to_nccl(&offers, settings, device)? {
        None => "NCCL; for what it lacks, staging through the host".into(),
        Some(_) if settings.gpu_route == GpuRoute::Direct => {
            format!("{}-aware MPI; for reductions, staging through the host", device.name())
        }
        Some(why) => format!("staging through the host; not NCCL, since {why}"),
    })
}

fn may_use_nccl(settings: &Settings, device: &dyn Device) -> bool {
    matches!(settings.gpu_route, GpuRoute::Auto | GpuRoute::Nccl) && device.is_known_to_nccl()
}

fn not_aware(device: &dyn Device) -> String {
    format!("MPI does not say that it is {}-aware", device.name())
}

fn refusal(asked: GpuRoute, why: &str) -> Error {
    Error::Unavailable(format!("HLOLINK_GPU_ROUTE is {asked}, but {why}"))
}
