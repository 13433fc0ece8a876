//! ONNX's strings are unchecked bytes. Those that are not UTF-8 are written as `\xe9`, which keeps names distinct.

use std::fmt::Write;
use std::path::PathBuf;

fn escaped(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The file that a string of the model's names.
#[cfg(unix)]
pub(super) fn to_path(text: &str) -> PathBuf {
    let mut pieces = text.split("\\x");
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        match piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte @ 0x80..) => bytes.extend([byte].into_iter().chain(piece[2..].bytes())),
            _ => bytes.extend("\\x".bytes().chain(piece.bytes())),
        }
    }
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into()
}

#[cfg(not(unix))]
pub(super) fn to_path(text: &str) -> PathBuf {
    text.into()
}

/// `prost`, for derived messages, with strings that are read so.
pub(super) mod lenient {
    pub use prost::*;

    pub mod encoding {
        pub use prost::encoding::*;

        pub mod string {
            use prost::DecodeError;
            use prost::bytes::Buf;
            pub use prost::encoding::string::{encode, encode_repeated, encoded_len, encoded_len_repeated};
            use prost::encoding::{DecodeContext, WireType, bytes};

            pub fn merge(
                wire_type: WireType,
                text: &mut String,
                source: &mut impl Buf,
                context: DecodeContext,
            ) -> Result<(), DecodeError> {
                let mut raw = Vec::new();
                bytes::merge(wire_type, &mut raw, source, context)?;
                *text = crate::onnx::names::escaped(&raw);
                Ok(())
            }

            pub fn merge_repeated(
                wire_type: WireType,
                texts: &mut Vec<String>,
                source: &mut impl Buf,
                context: DecodeContext,
            ) -> Result<(), DecodeError> {
                let mut text = String::new();
                merge(wire_type, &mut text, source, context).map(|()| texts.push(text))
            }
        }
    }
}
