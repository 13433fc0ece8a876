//! The engine's one error type.

use std::fmt::{self, Write};

/// A result whose error is the engine's.
pub type Result<T> = std::result::Result<T, Error>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file could not be read or written.
    Io,
    /// The file is not a model, or is damaged.
    InvalidModel,
    /// The model or the request is sound, but needs something that this release or processor lacks.
    Unsupported,
    /// A name, shape, type or option from the caller is wrong.
    InvalidArgument,
    /// A run met data that the model cannot handle, such as an index out of range.
    Run,
    /// The system denied memory, a thread, a priority or a lock.
    System,
}

/// An error. Its text names the thing and the cause, and may end with a line of help.
///
/// Errors from a session hold their text inline, so making one allocates nothing.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    text: Text,
}

#[derive(Clone)]
#[allow(clippy::large_enum_variant)]
enum Text {
    Inline(heapless::String<320>),
    Heap(String),
}

impl Error {
    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self { kind, text: Text::Heap(text.into()) }
    }

    /// Allocates nothing, and cuts off a text that is too long.
    #[doc(hidden)]
    #[cold]
    pub fn inline(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        struct Cutting(heapless::String<320>);
        impl Write for Cutting {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.chars().try_for_each(|letter| self.0.push(letter).map_err(|_| fmt::Error))
            }
        }
        let mut text = Cutting(heapless::String::new());
        let _cut_off = text.write_fmt(message);
        Self { kind, text: Text::Inline(text.0) }
    }

    #[doc(hidden)]
    pub fn within(self, context: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{context}: {self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match &self.text {
            Text::Inline(text) => text,
            Text::Heap(text) => text,
        })
    }
}

// Readable, because `unwrap` and a `main` that returns an error print this form.
impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

/// An error of the named kind, with a formatted text.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($text:tt)+) => { $crate::Error::new($crate::ErrorKind::$kind, format!($($text)+)) };
}

/// As [`error!`], without allocating.
#[macro_export]
macro_rules! inline_error {
    ($kind:ident, $($text:tt)+) => { $crate::Error::inline($crate::ErrorKind::$kind, format_args!($($text)+)) };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error!($($error)+));
        }
    }};
}
