//! A typed call, through the real door and on to its handler, on one rank.
//!
//! An input's first line is the op. Each other is `in` or `out` with a type code and dimensions, or an
//! attribute's name with `int`, `i32`, `text`, `ints`, `i8s` or `other`, and its value.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::{dangling_mut, null_mut};
use std::rc::Rc;

use hlolink_contract::{Action, DType, Mpi, Op, Results, Value};
use hlolink_runtime::xla;

const MOST_BYTES: usize = 4096;

thread_local!(static ERROR: RefCell<String> = const { RefCell::new(String::new()) });

/// A call frame's lists, with all that they point to.
#[derive(Default)]
struct Lists {
    kept: Vec<Rc<dyn std::any::Any>>,
    buffers: [Vec<*const xla::Buffer>; 2],
    types: Vec<c_int>,
    names: Vec<*const xla::ByteSpan>,
    values: Vec<*const c_void>,
}

pub fn run(input: &[u8]) -> bool {
    // These would name files, or a library to run.
    if input.contains(&b'/') || String::from_utf8_lossy(input).contains("library") {
        return false;
    }
    let mut lines = input.split(|&byte| byte == b'\n');
    let Some(door) = lines.next().and_then(door) else { return false };
    let mut lists = Lists::default();
    lines.for_each(|line| _ = lists.add(line));
    lists.call(door) || ERROR.with_borrow(|message| crate::refused(message))
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |call: hlolink_contract::Call<'_>| {
        let op = call.action.op();
        let mut text = format!("{op}\n");
        for (name, value) in call.encode() {
            text += &match value {
                Value::Int(value) => format!("{name} int {value}\n"),
                Value::Text(value) => format!("{name} text {value}\n"),
                Value::Ints(values) => {
                    let numbers: String = values.iter().map(|value| format!(" {value}")).collect();
                    format!("{name} ints{numbers}\n")
                }
            };
        }
        (text + &buffers(call.action)).into_bytes()
    };
    crate::descriptor::calls().into_iter().map(seed).collect()
}

/// The lines for an op's operands and results, on one rank.
fn buffers(action: Action<'_>) -> String {
    let op = action.op();
    let call = match action {
        Action::Mpi(call) => call,
        Action::Kernel(_) => Mpi::new(op),
    };
    let mut lines = Vec::new();
    if op.takes_tensor() {
        lines.extend(vec!["in 11 2 3"; call.tensors]);
    }
    if call.takes_root_operand() || op.waits() {
        lines.push("in 4");
    }
    let peers = if op.is_batch() { "in 4 1" } else { "in 4" };
    if op.sends() {
        lines.push(peers);
    }
    if op.receives() {
        lines.push(peers);
    }
    match op.facts().results {
        Results::None => {}
        Results::InPlace | Results::Blocks { .. } | Results::Batch | Results::Declared => {
            lines.extend(vec!["out 11 2 3"; call.tensors]);
        }
        Results::Awaited if !call.gives_status => lines.push("out 11 2 3"),
        Results::Received | Results::Awaited => lines.extend(["out 11 2 3", "out 4 2"]),
        Results::Number | Results::Request => lines.push("out 4"),
    }
    lines.join("\n")
}

type Door = unsafe extern "C" fn(&xla::CallFrame) -> *mut c_void;

/// Mirrors `hlolink_target`.
#[repr(C)]
struct Target {
    name: *const c_char,
    platform: *const c_char,
    api_version: i32,
    handler: Door,
}

unsafe extern "C" {
    fn hlolink_targets(count: &mut usize) -> *const Target;
    fn hlolink_register_kernel(symbol: *const c_char, function: extern "C" fn() -> c_int) -> c_int;
}

fn door(op: &[u8]) -> Option<Door> {
    extern "C" fn do_nothing() -> c_int {
        0
    }
    let name = format!("hlolink_cpu_{}", str::from_utf8(op).ok()?.parse::<Op>().ok()?);
    let mut count = 0;
    // SAFETY: the header's functions, as it describes them. A target of this name is a typed handler.
    unsafe {
        hlolink_register_kernel(c"f".as_ptr(), do_nothing);
        let targets = std::slice::from_raw_parts(hlolink_targets(&mut count), count);
        let is_named = |target: &&Target| CStr::from_ptr(target.name).to_bytes() == name.as_bytes();
        targets.iter().find(is_named).map(|target| target.handler)
    }
}

impl Lists {
    fn add(&mut self, line: &[u8]) -> Option<()> {
        let (name, rest) = first_word(line);
        if let Some(side) = [&b"in"[..], b"out"].iter().position(|&side| side == name) {
            return self.add_buffer(side, numbers(rest)?);
        }
        let (r#type, value) = match first_word(rest) {
            (b"text", text) => (xla::ATTR_STRING, self.span(text).cast()),
            (b"int", text) => self.scalar(DType::I64, *numbers(text)?.first()?),
            (b"i32", text) => self.scalar(DType::I32, *numbers(text)?.first()? as i32),
            (b"ints", text) => self.array(DType::I64, numbers(text)?),
            (b"i8s", text) => self.array(DType::I8, text.to_vec()),
            (b"other", _) => (2, dangling_mut::<c_void>().cast_const()),
            _ => return None,
        };
        let name = self.span(name);
        self.names.push(name);
        self.types.push(r#type);
        self.values.push(value);
        Some(())
    }

    /// XLA passes only shapes that it could allocate.
    fn add_buffer(&mut self, side: usize, numbers: Vec<i64>) -> Option<()> {
        let (&code, dims) = numbers.split_first()?;
        let widest = DType::from_repr(code as i32).unwrap_or(DType::C128);
        let bytes = widest.bytes(dims).filter(|&bytes| bytes <= MOST_BYTES)?;
        let buffer = xla::Buffer {
            header: xla::Header::of::<xla::Buffer>(),
            dtype: code as c_int,
            data: if bytes == 0 { null_mut() } else { self.list(vec![0u128; bytes.div_ceil(16)]) }
                .cast(),
            rank: dims.len() as i64,
            dims: self.list(dims.to_vec()),
        };
        let buffer = self.list(vec![buffer]);
        self.buffers[side].push(buffer);
        Some(())
    }

    fn list<T: 'static>(&mut self, mut items: Vec<T>) -> *mut T {
        let first = items.as_mut_ptr();
        self.kept.push(Rc::new(items));
        first
    }

    fn span(&mut self, bytes: &[u8]) -> *const xla::ByteSpan {
        let span = xla::ByteSpan { ptr: self.list(bytes.to_vec()), len: bytes.len() };
        self.list(vec![span])
    }

    fn scalar<T: 'static>(&mut self, dtype: DType, value: T) -> (c_int, *const c_void) {
        let scalar = xla::Scalar { dtype: dtype as c_int, value: self.list(vec![value]).cast() };
        (xla::ATTR_SCALAR, self.list(vec![scalar]).cast())
    }

    fn array<T: 'static>(&mut self, dtype: DType, values: Vec<T>) -> (c_int, *const c_void) {
        let (dtype, size) = (dtype as c_int, values.len());
        let array = xla::Array { dtype, size, data: self.list(values).cast() };
        (xla::ATTR_ARRAY, self.list(vec![array]).cast())
    }

    /// Whether the call succeeds. If not, its message is in `ERROR`.
    fn call(&self, door: Door) -> bool {
        unsafe extern "C" fn create_error(args: *mut xla::ErrorCreateArgs) -> *mut c_void {
            // SAFETY: the door passes its arguments, with a C string.
            ERROR.set(unsafe { CStr::from_ptr((*args).message) }.to_string_lossy().into());
            dangling_mut()
        }
        unsafe extern "C" fn unused<T, R>(_: *mut T) -> R {
            unreachable!("no call here has a stream or shares its work")
        }
        let header = xla::Header::of::<xla::CallFrame>;
        let [args, rets] = self.buffers.each_ref().map(|list| xla::Buffers {
            header: header(),
            size: list.len() as i64,
            types: null_mut(),
            buffers: list.as_ptr(),
        });
        let attrs = xla::Attrs {
            header: header(),
            size: self.names.len() as i64,
            types: self.types.as_ptr(),
            names: self.names.as_ptr(),
            attrs: self.values.as_ptr(),
        };
        let mut table = MaybeUninit::<xla::Api>::zeroed();
        let api = table.as_mut_ptr();
        // SAFETY: zeros are valid for all of the table but its functions, and the lists are whole.
        unsafe {
            (&raw mut (*api).error_create).write(create_error);
            (&raw mut (*api).error_destroy).write(unused);
            (&raw mut (*api).stream_get).write(unused);
            (&raw mut (*api).thread_pool_schedule).write(unused);
            (&raw mut (*api).thread_pool_num_threads).write(unused);
            let (ctx, stage) = (null_mut(), xla::STAGE_EXECUTE);
            door(&xla::CallFrame { header: header(), api, ctx, stage, args, rets, attrs }).is_null()
        }
    }
}

fn first_word(line: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = line.splitn(2, |&byte| byte == b' ');
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

fn numbers(text: &[u8]) -> Option<Vec<i64>> {
    str::from_utf8(text).ok()?.split_whitespace().map(|number| number.parse().ok()).collect()
}
