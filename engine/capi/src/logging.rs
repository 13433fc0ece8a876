//! Passes `log` messages to a callback.

use std::ffi::{c_char, c_int, c_void};
use std::sync::{PoisonError, RwLock};

use crate::status::Text;

/// `level` is 1 for an error, 2 for a warning and 3 for information. `message` lasts until the callback returns.
pub type EdgeLogCallback = Option<unsafe extern "C" fn(level: c_int, message: *const c_char, context: *mut c_void)>;

/// The callback, and its context as an address.
struct Logger(RwLock<(EdgeLogCallback, usize)>);

static LOGGER: Logger = Logger(RwLock::new((None, 0)));

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        if let (Some(callback), context) = *self.0.read().unwrap_or_else(PoisonError::into_inner) {
            // SAFETY: the caller vouched for the callback, and the lock keeps it from being withdrawn meanwhile.
            unsafe { callback(record.level() as c_int, Text::of(record.args()).as_ptr(), context as *mut c_void) };
        }
    }

    fn flush(&self) {}
}

/// Sends the library's messages to `callback`, or nowhere if that is null. It is called on whichever thread opens a
/// model, never during a run, and must not call this function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn edge_set_log_callback(callback: EdgeLogCallback, context: *mut c_void) {
    *LOGGER.0.write().unwrap_or_else(PoisonError::into_inner) = (callback, context as usize);
    if log::set_logger(&LOGGER).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
