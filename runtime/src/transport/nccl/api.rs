//! Opens NCCL, and declares its functions.

use std::ffi::{CStr, c_char, c_void};
use std::mem::ManuallyDrop;
use std::sync::LazyLock;

use cudarc::driver::sys::CUstream;
use cudarc::nccl::sys::{
    ncclComm_t, ncclDataType_t as Type, ncclRedOp_t as Operator, ncclUniqueId,
};
use libloading::os::unix::Library;

use crate::error::{Error, Result};

const LIBRARY: &str = "libnccl.so.2";
/// 2.10 has every function and type that is used here.
const OLDEST: i32 = 21_000;

/// Declares the functions that are used. `cudarc` has their types, but does not look for the library
/// under the one name that a wheel or a run-time package gives it.
macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        pub struct Api { $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result),* }

        impl Api {
            /// # Safety
            /// The library must be NCCL, and stay open.
            unsafe fn of(library: &Library) -> Option<Self> {
                // SAFETY: the caller's promise.
                unsafe { Some(Self { $($name: *library.get(stringify!($name)).ok()?),* }) }
            }
        }
    };
}

type Data = *mut c_void;
/// An `ncclResult_t`, which is zero for success. A newer NCCL has values that `cudarc`'s enum lacks.
type Code = u32;

functions! {
    ncclGetVersion(&mut i32) -> Code;
    ncclGetErrorString(Code) -> *const c_char;
    ncclGetUniqueId(&mut ncclUniqueId) -> Code;
    ncclCommInitRank(&mut ncclComm_t, i32, ncclUniqueId, i32) -> Code;
    ncclCommDestroy(ncclComm_t) -> Code;
    ncclCommAbort(ncclComm_t) -> Code;
    ncclCommGetAsyncError(ncclComm_t, &mut Code) -> Code;
    ncclGroupStart() -> Code;
    ncclGroupEnd() -> Code;
    ncclAllReduce(Data, Data, usize, Type, Operator, ncclComm_t, CUstream) -> Code;
    ncclReduce(Data, Data, usize, Type, Operator, i32, ncclComm_t, CUstream) -> Code;
    ncclReduceScatter(Data, Data, usize, Type, Operator, ncclComm_t, CUstream) -> Code;
    ncclBroadcast(Data, Data, usize, Type, i32, ncclComm_t, CUstream) -> Code;
    ncclAllGather(Data, Data, usize, Type, ncclComm_t, CUstream) -> Code;
    ncclSend(Data, usize, Type, i32, ncclComm_t, CUstream) -> Code;
    ncclRecv(Data, usize, Type, i32, ncclComm_t, CUstream) -> Code;
}

/// Calls NCCL. It must stand in an `unsafe` block.
macro_rules! nccl {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::transport::nccl::api::api().and_then(|api| api.check(stringify!($function), (api.$function)($($argument),*)))
    };
}
pub(super) use nccl;

pub fn version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: it writes the version.
    unsafe { nccl!(ncclGetVersion(&mut version)) }?;
    if version >= OLDEST { Ok(version) } else { Err(too_old()) }
}

/// Opens NCCL: the one in the process or the system's, or else the wheel's.
pub fn api() -> Result<&'static Api> {
    static API: LazyLock<Result<Api>> = LazyLock::new(|| {
        let wheels = hlolink_wheels::site_packages()
            .into_iter()
            .map(|site| site.join("nvidia/nccl/lib").join(LIBRARY));
        // SAFETY: NCCL's initialisers are safe to run, and it is never unloaded.
        unsafe {
            let opened = [LIBRARY.into()]
                .into_iter()
                .chain(wheels)
                .find_map(|path| Library::new(&path).ok());
            let opened = opened
                .ok_or_else(|| Error::Unavailable(format!("NCCL ({LIBRARY}) is not installed")))?;
            Api::of(&ManuallyDrop::new(opened)).ok_or_else(too_old)
        }
    });
    API.as_ref().map_err(Clone::clone)
}

fn too_old() -> Error {
    Error::Unavailable("NCCL is older than 2.10".into())
}

impl Api {
    pub fn check(&self, call: &'static str, result: Code) -> Result<()> {
        if result == 0 {
            return Ok(());
        }
        // SAFETY: it gives a static C string for any result.
        let message =
            unsafe { CStr::from_ptr((self.ncclGetErrorString)(result)) }.to_string_lossy().into();
        Err(Error::Library { call, message })
    }
}
