//! Stored elements, and the types that kernels compute in.

use half::f16;

/// A stored element, convertible to and from the types that kernels compute in.
///
/// A float saturates as it becomes an integer, and NaN becomes zero. An integer wraps as it becomes a narrower one.
pub trait Number: Copy + PartialOrd + Send + Sync {
    fn to_float(self) -> f32;
    fn to_double(self) -> f64;
    fn to_integer(self) -> i64;
    fn from_float(value: f32) -> Self;
    fn from_double(value: f64) -> Self;
    fn from_integer(value: i64) -> Self;
}

macro_rules! number {
    ($($type:ty),+) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Number for $type {
            #[inline(always)]
            fn to_float(self) -> f32 { self as f32 }
            #[inline(always)]
            fn to_double(self) -> f64 { self as f64 }
            #[inline(always)]
            fn to_integer(self) -> i64 { self as i64 }
            #[inline(always)]
            fn from_float(value: f32) -> Self { value as Self }
            #[inline(always)]
            fn from_double(value: f64) -> Self { value as Self }
            #[inline(always)]
            fn from_integer(value: i64) -> Self { value as Self }
        }
    )+};
}

number!(f32, f64, i8, u8, i16, u16, i32, i64);

impl Number for f16 {
    fn to_float(self) -> f32 {
        self.to_f32()
    }
    fn to_double(self) -> f64 {
        self.to_f32().into()
    }
    fn to_integer(self) -> i64 {
        self.to_f32() as i64
    }
    fn from_float(value: f32) -> Self {
        Self::from_f32(value)
    }
    fn from_double(value: f64) -> Self {
        Self::from_f32(value as f32)
    }
    fn from_integer(value: i64) -> Self {
        Self::from_f32(value as f32)
    }
}

/// A stored `bool`. Any byte is a valid one, since callers and files supply them.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
#[repr(transparent)]
pub struct Flag(u8);

impl Number for Flag {
    fn to_float(self) -> f32 {
        f32::from(self.0.min(1))
    }
    fn to_double(self) -> f64 {
        f64::from(self.0.min(1))
    }
    fn from_double(value: f64) -> Self {
        Self(u8::from(value != 0.0))
    }
    fn to_integer(self) -> i64 {
        i64::from(self.0.min(1))
    }
    fn from_float(value: f32) -> Self {
        Self(u8::from(value != 0.0))
    }
    fn from_integer(value: i64) -> Self {
        Self(u8::from(value != 0))
    }
}

/// Evaluates `$body` with `$alias` naming the [`Number`] for `$dtype`.
#[macro_export]
macro_rules! with_number {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::with_types!($dtype, $alias => $body;
            edge_vocabulary::DType::F32 => f32,
            edge_vocabulary::DType::F16 => half::f16,
            edge_vocabulary::DType::F64 => f64,
            edge_vocabulary::DType::I8 => i8,
            edge_vocabulary::DType::U8 => u8,
            edge_vocabulary::DType::I16 => i16,
            edge_vocabulary::DType::U16 => u16,
            edge_vocabulary::DType::I32 | edge_vocabulary::DType::U32 => i32,
            edge_vocabulary::DType::I64 | edge_vocabulary::DType::U64 => i64,
            edge_vocabulary::DType::Bool => $crate::number::Flag)
    };
}

/// Evaluates `$body` with `$alias` naming an integer as wide as `$dtype`, for kernels that only move data.
#[macro_export]
macro_rules! with_word {
    ($dtype:expr, $alias:ident => $body:expr) => {
        $crate::with_types!($dtype.size(), $alias => $body; 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
}

#[macro_export]
macro_rules! with_types {
    ($key:expr, $alias:ident => $body:expr; $($pattern:pat => $type:ty),+) => {
        match $key {
            $($pattern => {
                type $alias = $type;
                $body
            })+
        }
    };
}
