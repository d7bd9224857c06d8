//! A collective on device buffers, by the best route that serves it.

#![forbid(unsafe_code)]

use std::sync::{Mutex, MutexGuard};

use hlolink_contract::as_blocks;

use super::communicator::Communicator;
use super::device_routes::DeviceRoutes;
use crate::buffer::Buffer;
use crate::device::{DeviceFrame, Memory, Stream};
use crate::error::Result;
use crate::lock::lock;
use crate::transport::nccl::{Nccl, Tensor};
use crate::transport::{DeviceRoute, Request, staging};

/// NCCL deadlocks on the device, where no watchdog sees it, if ranks queue the calls of two communicators
/// in different orders. So a rank holds this from comparing a call with its peers until it is queued.
static NCCL_ORDER: Mutex<()> = Mutex::new(());

impl Communicator {
    /// Gives the route that was taken, unless the rank is alone. The frame has an operand that fits its
    /// result, and for an op that works in place each result already has its operand's value.
    pub fn run_on_device(
        &mut self,
        request: Request<'_>,
        frame: &DeviceFrame<'_>,
    ) -> Result<Option<DeviceRoute>> {
        let (rank, size) = self.place();
        let (call, stream) = (request.call, frame.stream);
        let (operand, result) = (frame.operand(0)?, frame.result(0)?);
        let into = Memory::of(&result);
        let from = if call.op.works_in_place() { into } else { Memory::of(&operand) };
        let receives = request.receives(rank);
        let mut taken = None;
        if size == 1 {
            self.planner.check_name(&request)?;
            stream.copy(into, from)?;
        } else {
            let split_runs = if call.op.splits() { runs(&operand, call.split_axis) } else { 1 };
            let joined_runs = if call.op.joins() { runs(&result, call.concat_axis) } else { 1 };
            let is_contiguous = split_runs.max(joined_runs) <= 1;
            let (route, _in_order) = self.meet_on_device(&request, frame, is_contiguous)?;
            if frame.results.len() > 1 {
                self.allreduce_all_on_device(route, request, frame)?;
            } else if from.bytes > 0 {
                let request = request.on(operand.shape());
                packed(stream, from, [split_runs, size], |from| {
                    unpacked(stream, into, [size, joined_runs], |into| {
                        self.travel(route, &request, stream, [from, into])
                    })
                })?;
            }
            taken = Some(route);
        }
        if !receives {
            stream.zero(into)?;
        }
        Ok(taken)
    }

    /// Chooses the route, and has the ranks compare the call. NCCL would not, and no watchdog would see its
    /// wait for a missing peer.
    fn meet_on_device(
        &mut self,
        request: &Request<'_>,
        frame: &DeviceFrame<'_>,
        is_contiguous: bool,
    ) -> Result<(DeviceRoute, Option<MutexGuard<'static, ()>>)> {
        let (operand, result) = (frame.operand(0)?.shape(), frame.result(0)?.shape());
        let mut whole = match frame.results {
            [_] => request.clone().on(operand),
            all => request.clone().on_all(all),
        };
        whole.is_on_device = true;
        // A plan runs on the host.
        if self.planner.forced(request).is_some_and(|plan| plan != "mpi") {
            self.meet(&whole)?;
            return Ok((DeviceRoute::Staged, None));
        }
        let is_first = self.device_routes.is_none();
        if is_first {
            self.meet(&whole)?;
            let comm = self.comm.as_ref().expect("the rank is not alone");
            self.device_routes = Some(DeviceRoutes::agree(comm, self.settings, frame.stream)?);
        }
        let routes = self.device_routes.as_ref().expect("the ranks have agreed");
        let route = match routes.choose(
            request.collective,
            frame.results,
            operand.bytes().max(result.bytes()),
        ) {
            // Packed blocks lie in a stream's own pool, which many an MPI cannot share between processes.
            DeviceRoute::Direct if !is_contiguous => DeviceRoute::Staged,
            route @ (DeviceRoute::Nccl | DeviceRoute::Direct | DeviceRoute::Staged) => route,
        };
        let in_order = if route == DeviceRoute::Nccl { Some(lock(&NCCL_ORDER)) } else { None };
        if !is_first || in_order.is_some() {
            self.meet(&whole)?;
        }
        Ok((route, in_order))
    }

    /// Blocks must follow one another.
    fn travel(
        &mut self,
        route: DeviceRoute,
        request: &Request<'_>,
        stream: &Stream,
        [from, into]: [Memory<'_>; 2],
    ) -> Result<()> {
        let dtype = request.dtype();
        match route {
            DeviceRoute::Nccl => self.nccl().run(stream, request, [Tensor { dtype, from, into }]),
            DeviceRoute::Direct => {
                let open = stream.open_to_mpi()?;
                let comm = self.comm.as_ref().expect("the rank is not alone");
                let from =
                    if request.call.op.works_in_place() { [][..].into() } else { open.span(from) };
                comm.collective_on_device(request.collective, dtype, from, open.span_mut(into))
            }
            DeviceRoute::Staged => {
                staging::in_chunks(stream, request, self.place(), [from, into], |work| {
                    self.run(&mut request.clone(), work)
                })
            }
        }
    }

    /// Where they are staged, short tensors travel together, and a long one in chunks.
    fn allreduce_all_on_device(
        &mut self,
        route: DeviceRoute,
        request: Request<'_>,
        frame: &DeviceFrame<'_>,
    ) -> Result<()> {
        if route == DeviceRoute::Nccl {
            let tensors = frame.results.iter().map(|buffer| {
                let memory = Memory::of(buffer);
                Tensor { dtype: buffer.shape().dtype, from: memory, into: memory }
            });
            return self.nccl().run(frame.stream, &request, tensors);
        }
        for batch in staging::batches(frame.results) {
            if let [only] = batch {
                let request = request.clone().on(only.shape());
                self.travel(DeviceRoute::Staged, &request, frame.stream, [Memory::of(only); 2])?;
            } else {
                staging::together(frame.stream, batch, |copies| {
                    self.allreduce_all(&mut request.clone(), copies)
                })?;
            }
        }
        Ok(())
    }

    fn nccl(&mut self) -> &mut Nccl {
        let routes = self.device_routes.as_mut();
        routes.and_then(|routes| routes.nccl.as_mut()).expect("NCCL was chosen")
    }
}

/// How many runs each block lies in, for a tensor that is cut along this axis.
fn runs(tensor: &Buffer<'_>, axis: i64) -> usize {
    as_blocks(tensor.shape().dims)[..axis as usize].iter().product::<i64>() as usize
}

/// Shows `body` an operand whose blocks follow one another. As it is, each lies in so many runs.
fn packed(
    stream: &Stream,
    from: Memory<'_>,
    [runs, blocks]: [usize; 2],
    body: impl FnOnce(Memory<'_>) -> Result<()>,
) -> Result<()> {
    match runs {
        1 => body(from),
        _ => stream.with_temporary(from.bytes, |packed| {
            stream.transpose(packed, from, [runs, blocks]).and_then(|()| body(packed))
        }),
    }
}

/// The reverse, for a result.
fn unpacked(
    stream: &Stream,
    into: Memory<'_>,
    [blocks, runs]: [usize; 2],
    body: impl FnOnce(Memory<'_>) -> Result<()>,
) -> Result<()> {
    match runs {
        1 => body(into),
        _ => stream.with_temporary(into.bytes, |packed| {
            body(packed).and_then(|()| stream.transpose(into, packed, [blocks, runs]))
        }),
    }
}
