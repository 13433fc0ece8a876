//! Opening a model, and what it tells about itself.

use std::ffi::{CStr, CString, c_char, c_void};
use std::path::PathBuf;

use edge_engine::{Device, Model, Options, Result, TensorInfo};

use crate::session::{EDGE_MAX_RANK, EdgeType, padded_shape};
use crate::status::{EdgeStatus, c_slice, c_text, create, destroy, give, given, invalid, sized, status};

/// Copy the weights out of the file or the bytes while opening.
pub const EDGE_OPEN_COPY_WEIGHTS: u32 = 1;
/// Check the weights' checksum while opening. Otherwise the first session that is touched, locked or run does.
pub const EDGE_OPEN_CHECK_WEIGHTS: u32 = 2;
/// Run on the GPU. A file for one holds machine code, which cannot be verified, and opens only with this flag: give it
/// only for a file that you would trust as a program.
pub const EDGE_OPEN_CUDA: u32 = 4;
/// Give pixels from 0 to 255 to each input whose scale the file does not tell. Frames are otherwise refused there.
pub const EDGE_OPEN_RAW_PIXELS: u32 = 8;

/// A verified plan with its weights. It is read-only, so any thread may use it.
pub struct EdgeModel {
    pub(crate) model: Model,
    inputs: Vec<CString>,
    outputs: Vec<CString>,
    states: Vec<CString>,
    /// Of the inputs, the outputs and the states.
    tensors: [Vec<TensorInfo>; 3],
    metadata: Vec<(CString, CString)>,
    labels: Vec<CString>,
}

/// The memory of a model and one session, in bytes.
#[repr(C)]
pub struct EdgeMemoryNeed {
    /// All tensors but the weights. Each session has its own.
    pub arena_bytes: usize,
    /// Each session has its own.
    pub scratch_bytes: usize,
    /// Used in place, and shared with other processes.
    pub weights_mapped_bytes: usize,
    /// In this process's own memory, and shared by its sessions.
    pub weights_copied_bytes: usize,
}

/// What a model takes or gives, in any session.
#[repr(C)]
pub struct EdgeTensorInfo {
    /// Set it to `sizeof(EdgeTensorInfo)` before the call. Later releases may add fields at the end.
    pub size: usize,
    pub element_type: EdgeType,
    pub rank: usize,
    /// With every dimension at the start of its range. A size that depends on the data has its capacity here.
    pub shape: [usize; EDGE_MAX_RANK],
    /// The most that each axis can have.
    pub largest_shape: [usize; EDGE_MAX_RANK],
    /// Bit `1 << axis` is set for each axis whose size depends on the data.
    pub counted_axes: u32,
}

impl EdgeModel {
    fn new(model: Model) -> Self {
        let text = |text: &str| CString::new(text.replace('\0', "\\0")).unwrap_or_default();
        let names = |tensors: &[TensorInfo]| tensors.iter().map(|tensor| text(&tensor.name)).collect();
        let metadata = model.metadata().map(|(key, value)| (text(key), text(value))).collect();
        let tensors = [model.inputs(), model.outputs(), model.states()];
        Self {
            inputs: names(&tensors[0]),
            outputs: names(&tensors[1]),
            states: names(&tensors[2]),
            labels: model.labels().iter().map(|label| text(label)).collect(),
            tensors,
            metadata,
            model,
        }
    }
}

fn options(flags: u32) -> Result<Options> {
    if flags & !(EDGE_OPEN_COPY_WEIGHTS | EDGE_OPEN_CHECK_WEIGHTS | EDGE_OPEN_CUDA | EDGE_OPEN_RAW_PIXELS) != 0 {
        return Err(invalid(format_args!("this release does not know all of the flags {flags:#x}")));
    }
    let has = |flag: u32| flags & flag != 0;
    let options = Options::default()
        .copy_weights(has(EDGE_OPEN_COPY_WEIGHTS))
        .check_weights(has(EDGE_OPEN_CHECK_WEIGHTS))
        .raw_pixels(has(EDGE_OPEN_RAW_PIXELS));
    Ok(if has(EDGE_OPEN_CUDA) { options.device(Device::Cuda) } else { options })
}

fn to_path(path: &CStr) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path.to_bytes()).into();
    #[cfg(not(unix))]
    return path.to_string_lossy().into_owned().into();
}

/// Maps and verifies an .edge file. `flags` is zero, or `EDGE_OPEN_` values joined with `|`.
/// Writing over the file changes no answer: the process then keeps a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_open(path: *const c_char, flags: u32, model: *mut *mut EdgeModel) -> EdgeStatus {
    // SAFETY: the header's contract.
    unsafe { create(model, "model", || Ok(EdgeModel::new(options(flags)?.open(to_path(c_text(path, "path")?))?))) }
}

/// As `edge_model_open`, from memory. Unless the weights are copied, the bytes must stay unchanged until the model
/// and its sessions are freed. Bytes that do not start at a multiple of 64 are always copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_from_bytes(
    bytes: *const c_void,
    size: usize,
    flags: u32,
    model: *mut *mut EdgeModel,
) -> EdgeStatus {
    // SAFETY: the header's contract, by which the bytes outlive every use.
    unsafe {
        create(model, "model", || {
            Ok(EdgeModel::new(options(flags)?.from_static(c_slice(bytes.cast(), size, "bytes")?)?))
        })
    }
}

/// Tells an updater whether this release accepts a file on this board, and whether the file is whole. It reads all of
/// the weights. `repacked_bytes`, which may be null, receives how much of them opening would have to copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_check(path: *const c_char, flags: u32, repacked_bytes: *mut usize) -> EdgeStatus {
    // SAFETY: the header's contract.
    status(|| unsafe {
        let bytes = options(flags)?.check(to_path(c_text(path, "path")?))?.repacked_bytes;
        if repacked_bytes.is_null() { Ok(()) } else { give(repacked_bytes, "repacked_bytes", || Ok(bytes)) }
    })
}

/// Its sessions stay usable. Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_free(model: *mut EdgeModel) {
    // SAFETY: the header's contract.
    unsafe { destroy(model) }
}

/// What the model and one session on so many threads take, before the session exists.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_memory_need(
    model: Option<&EdgeModel>,
    threads: usize,
    need: *mut EdgeMemoryNeed,
) -> EdgeStatus {
    let value = || {
        let edge_engine::MemoryNeed { arena_bytes, scratch_bytes, weights_mapped_bytes, weights_copied_bytes, .. } =
            given(model, "model")?.model.memory_need(threads);
        Ok(EdgeMemoryNeed { arena_bytes, scratch_bytes, weights_mapped_bytes, weights_copied_bytes })
    };
    // SAFETY: the header's contract.
    status(|| unsafe { give(need, "need", value) })
}

/// The name of an input, or null past the last one. It lasts as long as the model.
#[unsafe(no_mangle)]
pub extern "C" fn edge_model_input_name(model: Option<&EdgeModel>, input: usize) -> *const c_char {
    model.and_then(|model| model.inputs.get(input)).map_or(std::ptr::null(), |name| name.as_ptr())
}

/// The name of an output, or null past the last one. It lasts as long as the model.
#[unsafe(no_mangle)]
pub extern "C" fn edge_model_output_name(model: Option<&EdgeModel>, output: usize) -> *const c_char {
    model.and_then(|model| model.outputs.get(output)).map_or(std::ptr::null(), |name| name.as_ptr())
}

/// The name of a state that the model stores, or null past the last one. It lasts as long as the model.
#[unsafe(no_mangle)]
pub extern "C" fn edge_model_state_name(model: Option<&EdgeModel>, state: usize) -> *const c_char {
    model.and_then(|model| model.states.get(state)).map_or(std::ptr::null(), |name| name.as_ptr())
}

/// # Safety
/// `info` is null, or valid for as many bytes as it says.
unsafe fn describe(tensors: &[TensorInfo], position: usize, info: *mut EdgeTensorInfo) -> Result<()> {
    let tensor = tensors
        .get(position)
        .ok_or_else(|| invalid(format_args!("there are {}, so none is number {position}", tensors.len())))?;
    // SAFETY: it begins with its size, and is written only if that holds all of it.
    unsafe {
        sized(info, "EdgeTensorInfo")?;
        info.write(EdgeTensorInfo {
            size: size_of::<EdgeTensorInfo>(),
            element_type: tensor.element_type.into(),
            rank: tensor.shape.len(),
            shape: padded_shape(&tensor.shape),
            largest_shape: padded_shape(&tensor.largest_shape),
            counted_axes: tensor.counted_axes.iter().map(|axis| 1 << axis).sum(),
        });
    }
    Ok(())
}

/// An input's type, and the range of its shapes. `info->size` becomes the number of bytes that this release fills.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_input_info(
    model: Option<&EdgeModel>,
    input: usize,
    info: *mut EdgeTensorInfo,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    status(|| unsafe { describe(&given(model, "model")?.tensors[0], input, info) })
}

/// As `edge_model_input_info`, for an output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_output_info(
    model: Option<&EdgeModel>,
    output: usize,
    info: *mut EdgeTensorInfo,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    status(|| unsafe { describe(&given(model, "model")?.tensors[1], output, info) })
}

/// As `edge_model_input_info`, for a state that the model stores.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_state_info(
    model: Option<&EdgeModel>,
    state: usize,
    info: *mut EdgeTensorInfo,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    status(|| unsafe { describe(&given(model, "model")?.tensors[2], state, info) })
}

fn position(names: &[CString], name: &CStr, role: &str) -> Result<usize> {
    let found = names.iter().position(|own| **own == *name);
    found.ok_or_else(|| invalid(format_args!("the model has no {role} {name:?}\nhelp: its {role}s are {names:?}")))
}

/// The position of the input with this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_find_input(
    model: Option<&EdgeModel>,
    name: *const c_char,
    input: *mut usize,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    status(|| unsafe {
        give(input, "input", || position(&given(model, "model")?.inputs, c_text(name, "name")?, "input"))
    })
}

/// The position of the output with this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_find_output(
    model: Option<&EdgeModel>,
    name: *const c_char,
    output: *mut usize,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    status(|| unsafe {
        give(output, "output", || position(&given(model, "model")?.outputs, c_text(name, "name")?, "output"))
    })
}

/// The value that the model stores under a key, or null. It lasts as long as the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_metadata(model: Option<&EdgeModel>, key: *const c_char) -> *const c_char {
    // SAFETY: the header's contract.
    let key = unsafe { c_text(key, "key") }.ok();
    let entry = model.and_then(|model| model.metadata.iter().find(|(own, _)| Some(&**own) == key));
    entry.map_or(std::ptr::null(), |(_, value)| value.as_ptr())
}

/// The name of a class, or null if the model has none for it. It lasts as long as the model.
#[unsafe(no_mangle)]
pub extern "C" fn edge_model_label(model: Option<&EdgeModel>, class_number: usize) -> *const c_char {
    model.and_then(|model| model.labels.get(class_number)).map_or(std::ptr::null(), |name| name.as_ptr())
}

/// The output that has the detections, if the model was compiled with them. It holds floats, as `[rows, columns]` or
/// `[pictures, rows, columns]`. A row is left, top, right and bottom in the input's pixels, a score, and perhaps a class
/// and more. Only rows whose score is above `min_score` count.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_model_detections(
    model: Option<&EdgeModel>,
    output: *mut usize,
    min_score: *mut f32,
) -> EdgeStatus {
    // SAFETY: the header's contract.
    status(|| unsafe {
        let (position, score) = given(model, "model")?.model.detections().ok_or_else(|| {
            invalid(format_args!("the model has no detections\nhelp: compile it with --detections yolo or rows"))
        })?;
        give(min_score, "min_score", || Ok(score))?;
        give(output, "output", || Ok(position))
    })
}
