//! Status codes, the last error's text, and the checks at the boundary.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::fmt::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use edge_engine::{Error, ErrorKind, Result};

/// What a call returns. After any but `EDGE_STATUS_OK`, `edge_last_error` tells the cause.
/// Later releases may add codes.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum EdgeStatus {
    Ok = 0,
    /// A pointer is null, or a name, size, type or option is wrong.
    InvalidArgument = 1,
    /// A file could not be read.
    Io = 2,
    /// The file is not a model, or is damaged.
    InvalidModel = 3,
    /// The model needs something that this release or processor lacks.
    Unsupported = 4,
    /// The run met data that the model cannot handle. The session can run again.
    Run = 5,
    /// The system denied memory, a thread, a priority or a lock.
    System = 6,
    /// A fault in the library.
    Internal = 7,
}

const TEXT_BYTES: usize = 2048;

/// A C string that is cut off, between characters, when it is full.
pub struct Text(heapless::String<TEXT_BYTES>);

impl Text {
    pub fn of(message: impl fmt::Display) -> Self {
        let mut text = Self(heapless::String::new());
        let _cut_off = write!(text, "{message}");
        let _room_was_kept = text.0.push('\0');
        text
    }

    pub fn as_ptr(&self) -> *const c_char {
        if self.0.is_empty() { c"".as_ptr() } else { self.0.as_ptr().cast() }
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|letter| {
            let has_room = self.0.len() + letter.len_utf8() < TEXT_BYTES;
            has_room.then(|| self.0.push(letter).ok()).flatten().ok_or(fmt::Error)
        })
    }
}

thread_local! {
    // Never dropped, because registering a destructor would allocate on a thread's first error.
    static LAST_ERROR: RefCell<std::mem::ManuallyDrop<Text>> =
        const { RefCell::new(std::mem::ManuallyDrop::new(Text(heapless::String::new()))) };
}

/// The text of this thread's last error, in UTF-8. It stays valid until this thread's next failing call.
#[unsafe(no_mangle)]
pub extern "C" fn edge_last_error() -> *const c_char {
    LAST_ERROR.with_borrow(|text| text.as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn edge_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Runs a function's body, and keeps any panic from reaching C.
pub fn status(body: impl FnOnce() -> Result<()>) -> EdgeStatus {
    let (status, text) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return EdgeStatus::Ok,
        Ok(Err(error)) => {
            let status = match error.kind() {
                ErrorKind::InvalidArgument => EdgeStatus::InvalidArgument,
                ErrorKind::Io => EdgeStatus::Io,
                ErrorKind::InvalidModel => EdgeStatus::InvalidModel,
                ErrorKind::Unsupported => EdgeStatus::Unsupported,
                ErrorKind::Run => EdgeStatus::Run,
                ErrorKind::System => EdgeStatus::System,
                _ => EdgeStatus::Internal,
            };
            (status, Text::of(error))
        }
        Err(_) => (EdgeStatus::Internal, Text::of("the library has a fault: it panicked")),
    };
    LAST_ERROR.with_borrow_mut(|last| **last = text);
    status
}

pub fn invalid(message: fmt::Arguments<'_>) -> Error {
    Error::inline(ErrorKind::InvalidArgument, message)
}

pub fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid(format_args!("{name} is null")))
}

/// # Safety
/// `text` is null or a C string that outlives `'a`.
pub unsafe fn c_text<'a>(text: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: the caller's contract.
    given((!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }), name)
}

/// # Safety
/// `start` is null or valid for `length` values during `'a`.
pub unsafe fn c_slice<'a, T>(start: *const T, length: usize, name: &str) -> Result<&'a [T]> {
    if length > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format_args!("the size of {name} is out of range")));
    }
    if length == 0 {
        return Ok(&[]);
    }
    // SAFETY: the caller's contract.
    given((!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, length) }), name)
}

/// Checks that a struct of the caller's, which begins with its size, has all the fields that this release knows.
///
/// # Safety
/// `start` is null or valid for reading a size.
pub unsafe fn sized<T>(start: *const T, name: &str) -> Result<*const T> {
    // SAFETY: the caller's contract.
    let size = *given(unsafe { start.cast::<usize>().as_ref() }, name)?;
    if size < size_of::<T>() {
        return Err(invalid(format_args!("an {name}'s size is {size}\nhelp: set it to sizeof({name})")));
    }
    Ok(start)
}

/// Stores a result where the caller asked, without reading what was there.
///
/// # Safety
/// `place` is null or valid for writing.
pub unsafe fn give<T>(place: *mut T, name: &str, value: impl FnOnce() -> Result<T>) -> Result<()> {
    let place = given(std::ptr::NonNull::new(place), name)?;
    // SAFETY: the caller's contract.
    value().map(|value| unsafe { place.write(value) })
}

/// As `give`, for a new object. The place holds null if making it fails.
///
/// # Safety
/// As for `give`.
pub unsafe fn create<T>(place: *mut *mut T, name: &str, make: impl FnOnce() -> Result<T>) -> EdgeStatus {
    // SAFETY: the caller's contract.
    status(|| unsafe {
        give(place, name, || Ok(std::ptr::null_mut()))?;
        give(place, name, || Ok(Box::into_raw(Box::new(make()?))))
    })
}

/// # Safety
/// `object` is null, or came from `create` and is not used again.
pub unsafe fn destroy<T>(object: *mut T) {
    if !object.is_null() {
        status(|| {
            // SAFETY: the caller's contract.
            drop(unsafe { Box::from_raw(object) });
            Ok(())
        });
    }
}
