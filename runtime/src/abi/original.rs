//! The entry points for another tool's sums, in XLA's original CPU convention.

use hlolink_contract::{Action, Call, Mpi, Op, SUM_IN_PLACE};

use crate::buffer::{Buffer, Frame, Shape};
use crate::error::report;
use crate::kernel::Services;
use crate::{handlers, mpi};

/// The handler of entry `INDEX` of [`SUM_IN_PLACE`]. It has no way to return an error, so one ends the job.
pub unsafe extern "C" fn entry<const INDEX: usize>(out: *mut u8, ins: *const *mut u8) {
    let (site, dtype) = SUM_IN_PLACE[INDEX];
    // SAFETY: the convention passes an `i32` count and that many elements, and as many for the result.
    let outcome = unsafe {
        let shape = Shape { dtype, dims: &[(*ins).cast::<i32>().read_unaligned().max(0).into()] };
        let (data, sum) = ([Buffer::new(*ins.add(1), shape)], [Buffer::new(out, shape)]);
        let mut frame = Frame::new(&data, &sum);
        handlers::run(
            &Call { site, action: Action::Mpi(Mpi::new(Op::Allreduce)) },
            &mut frame,
            Services::default(),
        )
    };
    if let Err(message) = outcome {
        report(&message);
        mpi::abort(1)
    }
}
