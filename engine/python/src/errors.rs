//! The engine's errors, as the package's exceptions.

use edge_engine::ErrorKind;
use pyo3::{PyErr, import_exception};

import_exception!(edge_engine._errors, Error);
import_exception!(edge_engine._errors, FileError);
import_exception!(edge_engine._errors, InvalidArgumentError);
import_exception!(edge_engine._errors, InvalidModelError);
import_exception!(edge_engine._errors, ResourceError);
import_exception!(edge_engine._errors, RunError);
import_exception!(edge_engine._errors, UnsupportedError);
import_exception!(edge_engine._errors, WrongTypeError);

pub fn raised(error: edge_engine::Error) -> PyErr {
    let text = error.to_string();
    match error.kind() {
        ErrorKind::InvalidArgument => InvalidArgumentError::new_err(text),
        ErrorKind::Io => FileError::new_err(text),
        ErrorKind::InvalidModel => InvalidModelError::new_err(text),
        ErrorKind::Unsupported => UnsupportedError::new_err(text),
        ErrorKind::Run => RunError::new_err(text),
        ErrorKind::System => ResourceError::new_err(text),
        _ => Error::new_err(text),
    }
}

/// The meaning of an option that takes one of some words.
pub fn choice<T: Copy>(option: &str, word: &str, choices: &[(&str, T)]) -> pyo3::PyResult<T> {
    choices.iter().find(|&&(own, _)| own == word).map(|&(_, meaning)| meaning).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(own, _)| own).collect();
        InvalidArgumentError::new_err(format!("{option} is {word:?}\nhelp: choose from {words:?}"))
    })
}
