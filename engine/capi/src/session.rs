//! Sessions and their tensors.

use std::ffi::c_void;
use std::time::Duration;

use edge_engine::{ElementType, Pool, Result, Session};

use crate::model::EdgeModel;
use crate::pool::EdgePool;
use crate::status::{EdgeStatus, c_slice, create, destroy, give, given, invalid, status};

pub const EDGE_MAX_RANK: usize = 10;

/// A model's inputs, outputs and working memory. Once it exists, only `edge_session_record` allocates: no other
/// call on it does, even one that fails.
pub struct EdgeSession(pub(crate) Session);

/// The type of a tensor's elements. Later releases may add types.
#[repr(C)]
pub enum EdgeType {
    Unknown = 0,
    Float32 = 1,
    Float16 = 2,
    Int8 = 3,
    Uint8 = 4,
    Int32 = 5,
    Int64 = 6,
    /// One byte, zero or one.
    Bool = 7,
    Float64 = 8,
    Int16 = 9,
    Uint16 = 10,
    Uint32 = 11,
    Uint64 = 12,
}

/// An input or an output, row-major in the model's own layout.
#[repr(C)]
pub struct EdgeTensor {
    /// The session's own memory, aligned to 64 bytes. It never moves. An output's is only to be read.
    /// On a GPU, ask again after a submit or a device frame before touching it.
    pub data: *mut c_void,
    pub bytes: usize,
    pub element_type: EdgeType,
    pub rank: usize,
    pub shape: [usize; EDGE_MAX_RANK],
}

impl From<ElementType> for EdgeType {
    fn from(element_type: ElementType) -> Self {
        match element_type {
            ElementType::F32 => Self::Float32,
            ElementType::F16 => Self::Float16,
            ElementType::I8 => Self::Int8,
            ElementType::U8 => Self::Uint8,
            ElementType::I32 => Self::Int32,
            ElementType::I64 => Self::Int64,
            ElementType::Bool => Self::Bool,
            ElementType::F64 => Self::Float64,
            ElementType::I16 => Self::Int16,
            ElementType::U16 => Self::Uint16,
            ElementType::U32 => Self::Uint32,
            ElementType::U64 => Self::Uint64,
            _ => Self::Unknown,
        }
    }
}

pub(crate) fn padded_shape(sizes: &[usize]) -> [usize; EDGE_MAX_RANK] {
    std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(0))
}

impl EdgeTensor {
    fn new(element_type: ElementType, sizes: &[usize], bytes: usize) -> Self {
        Self {
            data: std::ptr::null_mut(),
            bytes,
            element_type: element_type.into(),
            rank: sizes.len(),
            shape: padded_shape(sizes),
        }
    }
}

pub(crate) fn with_session(
    session: Option<&mut EdgeSession>,
    body: impl FnOnce(&mut Session) -> Result<()>,
) -> EdgeStatus {
    status(|| body(&mut given(session, "session")?.0))
}

/// Allocates and touches all that running takes. Without a pool, each run stays on its caller's thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_new(
    model: Option<&EdgeModel>,
    pool: Option<&EdgePool>,
    session: *mut *mut EdgeSession,
) -> EdgeStatus {
    let pool = || pool.map_or_else(Pool::single_threaded, |pool| pool.0.clone());
    // SAFETY: the header's contract.
    unsafe { create(session, "session", || given(model, "model")?.model.session(&pool()).map(EdgeSession)) }
}

/// Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_free(session: *mut EdgeSession) {
    // SAFETY: the header's contract.
    unsafe { destroy(session) }
}

/// An input's memory, to be written in place. It keeps its contents from run to run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_input(
    session: Option<&mut EdgeSession>,
    input: usize,
    tensor: *mut EdgeTensor,
) -> EdgeStatus {
    with_session(session, |session| {
        let input = session.input(input)?;
        let mut described = EdgeTensor::new(input.element_type(), input.shape(), 0);
        let bytes = input.as_mut_bytes();
        described.bytes = bytes.len();
        described.data = bytes.as_mut_ptr().cast();
        // SAFETY: the header's contract.
        unsafe { give(tensor, "tensor", || Ok(described)) }
    })
}

/// Copies `size` bytes into an input, which must have exactly that many.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_set_input(
    session: Option<&mut EdgeSession>,
    input: usize,
    data: *const c_void,
    size: usize,
) -> EdgeStatus {
    with_session(session, |session| {
        let own = session.input(input)?;
        if own.byte_count() != size {
            return Err(invalid(format_args!("input {input} has {} bytes, not {size}", own.byte_count())));
        }
        // SAFETY: the header's contract. The data may be the input itself, so it is moved and not borrowed.
        unsafe {
            let source = c_slice::<u8>(data.cast(), size, "data")?.as_ptr();
            own.bytes_to_replace()?.as_mut_ptr().copy_from(source, size);
        }
        Ok(())
    })
}

/// Computes the outputs from the inputs.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_run(session: Option<&mut EdgeSession>) -> EdgeStatus {
    with_session(session, Session::run)
}

/// Begins a run, and returns while the GPU works. Without a GPU it does all the work at once.
/// Until `edge_session_wait` has ended it, the last run's outputs stay readable, and the inputs are those of the next
/// run. They keep their contents, but on a GPU not their addresses: ask again for one that you write in place.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_submit(session: Option<&mut EdgeSession>) -> EdgeStatus {
    with_session(session, Session::submit)
}

/// Ends the run that was submitted. `ended` is false if the GPU is still at work after the timeout.
/// `UINT64_MAX` waits for ever.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_wait(
    session: Option<&mut EdgeSession>,
    microseconds: u64,
    ended: *mut bool,
) -> EdgeStatus {
    let timeout = if microseconds == u64::MAX { Duration::MAX } else { Duration::from_micros(microseconds) };
    // SAFETY: the header's contract.
    with_session(session, |session| unsafe { give(ended, "ended", || session.wait(timeout)) })
}

/// An output of the last run, which must have succeeded. It has the shape that this run gave it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_output(
    session: Option<&EdgeSession>,
    output: usize,
    tensor: *mut EdgeTensor,
) -> EdgeStatus {
    let value = || {
        let output = given(session, "session")?.0.output(output)?;
        let bytes = output.as_bytes().len();
        let data = output.as_bytes().as_ptr().cast_mut().cast();
        Ok(EdgeTensor { data, ..EdgeTensor::new(output.element_type(), output.shape(), bytes) })
    };
    // SAFETY: the header's contract.
    status(|| unsafe { give(tensor, "tensor", value) })
}

/// Switches to another of the batch sizes that the model was compiled for. A change resets the state.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_set_batch(session: Option<&mut EdgeSession>, batch: usize) -> EdgeStatus {
    with_session(session, |session| session.set_batch(batch))
}

/// Gives an input another shape, within the ranges that the model was compiled for. A new session has the smallest.
/// Its elements stay packed, at the same address. Inputs that share a dimension must agree by the next run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_set_shape(
    session: Option<&mut EdgeSession>,
    input: usize,
    shape: *const usize,
    rank: usize,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    with_session(session, |session| session.set_shape(input, unsafe { c_slice(shape, rank, "shape") }?))
}

/// Starts the random operators' numbers again from a seed. Each run draws new ones. A new session has the seed zero.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_set_seed(session: Option<&mut EdgeSession>, seed: u64) -> EdgeStatus {
    with_session(session, |session| {
        session.set_seed(seed);
        Ok(())
    })
}

/// Makes an input the model's state: after each successful run it receives this output.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_tie(session: Option<&mut EdgeSession>, output: usize, input: usize) -> EdgeStatus {
    with_session(session, |session| session.tie(output, input))
}

/// Starts a new stream: every tied input and every stored state becomes zero, and a state that grows becomes its shortest.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_reset_state(session: Option<&mut EdgeSession>) -> EdgeStatus {
    with_session(session, |session| {
        session.reset_state();
        Ok(())
    })
}

/// The present length of the state that grows, or of the longest if there are several. Zero without any.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_state_length(session: Option<&EdgeSession>) -> usize {
    session.map_or(0, |session| session.0.state_length())
}

/// Cuts each state that grows back to at most `length`.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_truncate_state(session: Option<&mut EdgeSession>, length: usize) -> EdgeStatus {
    with_session(session, |session| session.truncate_state(length))
}

/// Copies a stored state, packed and at its present size, into `data`, which has room for `size` bytes. `written`
/// receives how many that took.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_session_read_state(
    session: Option<&mut EdgeSession>,
    state: usize,
    data: *mut c_void,
    size: usize,
    written: *mut usize,
) -> EdgeStatus {
    with_session(session, |session| {
        // SAFETY: the header's contract. `c_slice` refuses a null pointer and a size that no slice can have.
        unsafe {
            let length = c_slice::<u8>(data.cast(), size, "data")?.len();
            let target = if length == 0 { &mut [] } else { std::slice::from_raw_parts_mut(data.cast(), length) };
            give(written, "written", || session.read_state(state, target))
        }
    })
}

/// Reads the weights, and checks them if that is still to do, so that the first frame waits for neither.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_touch_memory(session: Option<&mut EdgeSession>) -> EdgeStatus {
    with_session(session, Session::try_touch_memory)
}

/// As `edge_session_touch_memory`, and keeps the pages from being evicted.
#[unsafe(no_mangle)]
pub extern "C" fn edge_session_lock_memory(session: Option<&mut EdgeSession>) -> EdgeStatus {
    with_session(session, Session::lock_memory)
}
