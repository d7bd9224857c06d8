//! A collective on device buffers, by the best route that serves it.

#![forbid(unsafe_code)]

use hlolink_contract::as_blocks;

use super::communicator::Communicator;
use super::device_routes::DeviceRoutes;
use crate::buffer::Buffer;
use crate::device::{DeviceFrame, Held, Memory, Stream, room, with_exportable};
use crate::error::Result;
use crate::transport::nccl::{self, Nccl, Tensor};
use crate::transport::{DeviceRoute, Request, staging};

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
            let route = self.choose_and_compare(&request, frame)?;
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

    /// Has NCCL start an allreduce of some operands, if it is connected and serves them. This must not wait
    /// for another rank, so it cannot connect.
    pub fn start_on_device(
        &mut self,
        request: &Request<'_>,
        stream: &Stream,
        operands: &[Buffer<'_>],
    ) -> Result<Option<Held>> {
        let is_served =
            |operand: &Buffer<'_>| nccl::serves(request.collective, operand.shape().dtype);
        if self.connected_nccl().is_none() || !operands.iter().all(is_served) {
            return Ok(None);
        }
        self.list(&as_a_whole(request, operands))?;
        self.nccl().start(stream, request, operands).map(Some)
    }

    pub(super) fn connected_nccl(&self) -> Option<&Nccl> {
        self.device_routes.as_ref()?.nccl.as_ref()
    }

    /// Chooses the route, and has the ranks compare the call. On NCCL's they do that later, as across nodes.
    fn choose_and_compare(
        &mut self,
        request: &Request<'_>,
        frame: &DeviceFrame<'_>,
    ) -> Result<DeviceRoute> {
        let (operand, result) = (frame.operand(0)?, frame.result(0)?);
        let only = [operand];
        let whole =
            as_a_whole(request, if frame.results.len() == 1 { &only } else { frame.results });
        // A plan runs on the host.
        if self.planner.forced(request).is_some_and(|plan| plan != "mpi") {
            self.meet(&whole)?;
            return Ok(DeviceRoute::Staged);
        }
        if self.device_routes.is_none() {
            self.meet(&whole)?;
            let comm = self.comm.as_ref().expect("the rank is not alone");
            self.device_routes = Some(DeviceRoutes::agree(comm, self.settings, frame.stream)?);
            if self.connected_nccl().is_some() {
                self.keep_ledger()?;
            }
        }
        let routes = self.device_routes.as_ref().expect("the ranks have agreed");
        let bytes = operand.shape().bytes().max(result.shape().bytes());
        let route = routes.choose(request.collective, frame.results, bytes);
        match route {
            DeviceRoute::Nccl => self.enter_in_ledger(&whole, self.settings.check)?,
            DeviceRoute::Direct | DeviceRoute::Staged => self.meet(&whole)?,
        }
        Ok(route)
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
            DeviceRoute::Nccl => self.nccl().run(stream, request, &[Tensor { dtype, from, into }]),
            DeviceRoute::Direct => self.travel_directly(request, stream, [from, into]),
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
            let in_place =
                |buffer| Tensor::in_place(Buffer::shape(buffer).dtype, Memory::of(buffer));
            let tensors: Vec<_> = frame.results.iter().map(in_place).collect();
            return self.nccl().run(frame.stream, &request, &tensors);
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

    /// MPI works on copies in memory that it can map, and waits for the stream.
    fn travel_directly(
        &self,
        request: &Request<'_>,
        stream: &Stream,
        [from, into]: [Memory<'_>; 2],
    ) -> Result<()> {
        let comm = self.comm.as_ref().expect("the rank is not alone");
        let (rank, _) = self.place();
        let is_in_place = request.call.op.works_in_place();
        let operand_bytes = if is_in_place { 0 } else { from.bytes };
        with_exportable(stream, room(operand_bytes) + into.bytes, |memory| {
            let operand = memory.at(0, operand_bytes);
            let result = memory.at(room(operand_bytes), into.bytes);
            if request.sends(rank) {
                stream.copy(if is_in_place { result } else { operand }, from)?;
            }
            let open = stream.open_to_mpi()?;
            comm.collective_on_device(
                request.collective,
                open.span(operand),
                open.span_mut(result),
            )?;
            if request.receives(rank) { stream.copy(into, result) } else { Ok(()) }
        })
    }

    fn nccl(&mut self) -> &mut Nccl {
        let routes = self.device_routes.as_mut();
        routes.and_then(|routes| routes.nccl.as_mut()).expect("NCCL was chosen")
    }
}

/// What the ranks compare of a call on these operands.
fn as_a_whole<'a>(request: &Request<'a>, operands: &'a [Buffer<'a>]) -> Request<'a> {
    let mut whole = match operands {
        [only] => request.clone().on(only.shape()),
        all => request.clone().on_all(all),
    };
    whole.is_on_device = true;
    whole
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
