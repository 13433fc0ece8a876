//! Reads and writes plain types as protocol-buffer messages, so that one declaration is both the type and its schema.

use edge_vocabulary::Refusal;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// Gives a struct's fields their tags. Leaving a field out does not compile.
macro_rules! message {
    ($name:ident { $($field:ident = $tag:literal),+ $(,)? }) => {
        impl $crate::wire::Value for $name {
            fn decode(raw: $crate::wire::Raw) -> $crate::wire::Decoded<Self> {
                let mut message = Self::default();
                $crate::wire::each_field(raw, &mut |tag, raw| match tag {
                    $($tag => $crate::wire::Field::merge(&mut message.$field, raw),)+
                    _ => Ok(()),
                })?;
                Ok(message)
            }

            fn encode(&self, out: &mut Vec<u8>) {
                let Self { $($field),+ } = self;
                $($crate::wire::Field::put($field, $tag, out);)+
            }
        }
    };
}

/// Stores enums by their codes.
macro_rules! codes {
    ($($name:ident),+) => {$(
        impl $crate::wire::Value for $name {
            const TYPE: prost::encoding::WireType = prost::encoding::WireType::Varint;

            fn decode(raw: $crate::wire::Raw) -> $crate::wire::Decoded<Self> {
                (u32::decode(raw)? as i32).try_into()
            }

            fn encode(&self, out: &mut Vec<u8>) {
                (*self as u32).encode(out);
            }
        }
    )+};
}

mod scalars;
mod vocabulary;

pub(crate) type Decoded<T = ()> = Result<T, Refusal>;

pub(crate) const MISTYPED: Refusal = "a field has the wrong type, or is out of range";
const CUT_SHORT: Refusal = "a field is cut short";

/// A field's contents. Fixed-width numbers are bytes.
#[derive(Clone, Copy)]
pub(crate) enum Raw<'a> {
    Varint(u64),
    Bytes(&'a [u8]),
}

impl<'a> Raw<'a> {
    fn take(wire_type: WireType, rest: &mut &'a [u8]) -> Decoded<Self> {
        let length = match wire_type {
            WireType::Varint => return decode_varint(rest).map(Self::Varint).map_err(|_| CUT_SHORT),
            WireType::LengthDelimited => decode_varint(rest).map_err(|_| CUT_SHORT)?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => return Err(MISTYPED),
        };
        rest.split_off(..length.try_into().unwrap_or(usize::MAX)).map(Self::Bytes).ok_or(CUT_SHORT)
    }

    pub fn bytes(self) -> Decoded<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(MISTYPED) }
    }

    fn varint(self) -> Decoded<u64> {
        if let Self::Varint(number) = self { Ok(number) } else { Err(MISTYPED) }
    }
}

/// Calls `read` with the tag and contents of each of a message's fields.
pub(crate) fn each_field(message: Raw, read: &mut dyn FnMut(u32, Raw) -> Decoded) -> Decoded {
    let mut rest = message.bytes()?;
    while !rest.is_empty() {
        let (tag, wire_type) = decode_key(&mut rest).map_err(|_| MISTYPED)?;
        read(tag, Raw::take(wire_type, &mut rest)?)?;
    }
    Ok(())
}

pub(crate) trait Value: Sized {
    const TYPE: WireType = WireType::LengthDelimited;

    fn decode(raw: Raw) -> Decoded<Self>;

    /// Without a key or a length.
    fn encode(&self, out: &mut Vec<u8>);

    /// Whether a field that holds it may be left out.
    fn is_zero(&self) -> bool {
        false
    }
}

/// A value, an optional one, or a list.
pub(crate) trait Field {
    fn merge(&mut self, raw: Raw) -> Decoded;
    fn put(&self, tag: u32, out: &mut Vec<u8>);
}

pub(crate) fn put_value<T: Value>(value: &T, tag: u32, out: &mut Vec<u8>) {
    put_with(tag, T::TYPE, out, &|out| value.encode(out));
}

fn put_with(tag: u32, wire_type: WireType, out: &mut Vec<u8>, encode: &dyn Fn(&mut Vec<u8>)) {
    encode_key(tag, wire_type, out);
    let start = out.len();
    encode(out);
    if wire_type == WireType::LengthDelimited {
        let length = out.len() - start;
        encode_varint(length as u64, out);
        out[start..].rotate_left(length);
    }
}

impl<T: Value> Field for T {
    fn merge(&mut self, raw: Raw) -> Decoded {
        T::decode(raw).map(|value| *self = value)
    }

    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        if !self.is_zero() {
            put_value(self, tag, out);
        }
    }
}

impl<T: Value> Field for Option<T> {
    fn merge(&mut self, raw: Raw) -> Decoded {
        T::decode(raw).map(|value| *self = Some(value))
    }

    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        if let Some(value) = self {
            put_value(value, tag, out);
        }
    }
}

/// Numbers are packed.
impl<T: Value> Field for Vec<T> {
    fn merge(&mut self, raw: Raw) -> Decoded {
        let (Raw::Bytes(mut packed), false) = (raw, T::TYPE == WireType::LengthDelimited) else {
            return T::decode(raw).map(|value| self.push(value));
        };
        while !packed.is_empty() {
            self.push(T::decode(Raw::take(T::TYPE, &mut packed)?)?);
        }
        Ok(())
    }

    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        if T::TYPE == WireType::LengthDelimited {
            self.iter().for_each(|value| put_value(value, tag, out));
        } else if !self.is_empty() {
            put_with(tag, WireType::LengthDelimited, out, &|out| self.iter().for_each(|value| value.encode(out)));
        }
    }
}
