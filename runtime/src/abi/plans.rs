//! The functions that `include/hlolink.h` declares for plans.

use std::ffi::{CString, c_char, c_int, c_void};

use hlolink_plans::{Choice, Plan, Request, Selector};

use super::host::{status, string};
use crate::comm::process;
use crate::error::Error;

/// Mirrors `hlolink_request`.
#[repr(C)]
struct RawRequest {
    struct_size: usize,
    collective: *const c_char,
    hints: *const c_char,
    bytes: u64,
    ranks: i32,
    ranks_per_node: i32,
    dtype: i32,
    in_place: i32,
}

/// Mirrors `hlolink_selector`.
type RawSelector =
    unsafe extern "C" fn(&RawRequest, *const *const c_char, usize, *mut c_void) -> c_int;

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_register_plan(json: *const c_char) -> c_int {
    status(|| {
        // SAFETY: the header asks for a C string.
        let checked = Plan::from_json(unsafe { string(json) }?).and_then(Plan::check);
        let checked =
            checked.map_err(|fault| Error::Unavailable(format!("the plan is refused: {fault}")))?;
        process::change_plans(|plans| plans.register(checked));
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hlolink_set_selector(
    selector: Option<RawSelector>,
    data: *mut c_void,
) -> c_int {
    let data = data.expose_provenance();
    let adapt = |selector: RawSelector| -> Selector {
        Box::new(move |request: &Request<'_>, choices: &[Choice]| {
            let text = |text: &str| CString::new(text).unwrap_or_default();
            let [collective, hints] = [request.collective.into(), request.hints].map(text);
            let names: Vec<_> = choices.iter().map(|choice| text(choice.name())).collect();
            let pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
            let raw = RawRequest {
                struct_size: size_of::<RawRequest>(),
                collective: collective.as_ptr(),
                hints: hints.as_ptr(),
                bytes: request.bytes,
                ranks: request.ranks as i32,
                ranks_per_node: request.ranks_per_node as i32,
                dtype: request.dtype as i32,
                in_place: request.in_place.into(),
            };
            // SAFETY: the header lets any thread call it, and all that it gets outlives the call.
            unsafe { selector(&raw, pointers.as_ptr(), pointers.len(), data as *mut c_void) }
                .try_into()
                .ok()
        })
    };
    status(|| {
        process::change_plans(|plans| plans.set_selector(selector.map(adapt)));
        Ok(())
    })
}
