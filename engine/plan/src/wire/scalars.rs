//! Numbers, text and small collections. Signed integers are `sint`s.

use std::collections::BTreeMap;

use prost::encoding::{WireType, encode_varint};

use super::{Decoded, Field, MISTYPED, Raw, Value, each_field, put_value};

/// `$wide` holds every value of the types.
macro_rules! integers {
    ($wide:ident, $from_varint:expr, $to_varint:expr; $($type:ident),+) => {$(
        impl Value for $type {
            const TYPE: WireType = WireType::Varint;

            fn decode(raw: Raw) -> Decoded<Self> {
                $from_varint(raw.varint()?).try_into().map_err(|_| MISTYPED)
            }

            fn encode(&self, out: &mut Vec<u8>) {
                encode_varint($to_varint(*self as $wide), out);
            }

            fn is_zero(&self) -> bool {
                *self == 0
            }
        }
    )+};
}

integers!(u64, u64::from, u64::from; u8, u32, u64, usize);
integers!(i64, from_zigzag, to_zigzag; i32, i64, isize);

fn from_zigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

fn to_zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

impl Value for bool {
    const TYPE: WireType = WireType::Varint;

    fn decode(raw: Raw) -> Decoded<Self> {
        Ok(raw.varint()? != 0)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn is_zero(&self) -> bool {
        !self
    }
}

impl Value for f32 {
    const TYPE: WireType = WireType::ThirtyTwoBit;

    fn decode(raw: Raw) -> Decoded<Self> {
        raw.bytes()?.try_into().map(Self::from_le_bytes).map_err(|_| MISTYPED)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.to_le_bytes());
    }
}

impl Value for String {
    fn decode(raw: Raw) -> Decoded<Self> {
        str::from_utf8(raw.bytes()?).map(Self::from).map_err(|_| "a text is not UTF-8")
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self.as_bytes());
    }
}

impl Value for Box<[u8]> {
    fn decode(raw: Raw) -> Decoded<Self> {
        raw.bytes().map(Self::from)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(self);
    }
}

/// The empty message.
impl Value for () {
    fn decode(raw: Raw) -> Decoded<Self> {
        raw.bytes().map(drop)
    }

    fn encode(&self, _: &mut Vec<u8>) {}
}

/// One packed number for each axis of a window.
impl<T: Value> Value for [T; 3] {
    fn decode(raw: Raw) -> Decoded<Self> {
        let mut packed = raw.bytes()?;
        let mut next = || T::decode(Raw::take(T::TYPE, &mut packed)?);
        let axes = [next()?, next()?, next()?];
        if packed.is_empty() { Ok(axes) } else { Err(MISTYPED) }
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.iter().for_each(|value| value.encode(out));
    }
}

/// An entry of a map.
impl Value for (String, String) {
    fn decode(raw: Raw) -> Decoded<Self> {
        let mut entry = Self::default();
        each_field(raw, &mut |tag, raw| match tag {
            1 => entry.0.merge(raw),
            2 => entry.1.merge(raw),
            _ => Ok(()),
        })?;
        Ok(entry)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        self.0.put(1, out);
        self.1.put(2, out);
    }
}

impl Field for BTreeMap<String, String> {
    fn merge(&mut self, raw: Raw) -> Decoded {
        let (key, value) = Value::decode(raw)?;
        self.insert(key, value);
        Ok(())
    }

    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        self.clone().into_iter().for_each(|entry| put_value(&entry, tag, out));
    }
}
