//! Element types.

use half::f16;

coded_enum! {
    DType { F32 = 0, F16 = 1, I8 = 2, U8 = 3, I32 = 4, I64 = 5, Bool = 6, F64 = 7, I16 = 8, U16 = 9, }
}

impl DType {
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    pub const fn is_integer(self) -> bool {
        matches!(self, Self::I8 | Self::U8 | Self::I16 | Self::U16 | Self::I32 | Self::I64)
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// The lowest and the highest value of an integer type or a truth value.
    pub const fn limits(self) -> (i64, i64) {
        let unused_bits = 64 - 8 * self.size();
        match self {
            Self::Bool => (0, 1),
            Self::U8 | Self::U16 => (0, (u64::MAX >> unused_bits) as i64),
            _ => (i64::MIN >> unused_bits, i64::MAX >> unused_bits),
        }
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::F32 => "float32",
            Self::F16 => "float16",
            Self::I8 => "int8",
            Self::U8 => "uint8",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::Bool => "bool",
            Self::F64 => "float64",
            Self::I16 => "int16",
            Self::U16 => "uint16",
        }
    }
}

impl std::fmt::Display for DType {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(self.name())
    }
}

/// A stored element, convertible to and from the types that kernels compute in.
///
/// A float saturates as it becomes an integer, and NaN becomes zero. An integer wraps as it becomes a narrower one.
pub(crate) trait Number: Copy + PartialOrd + Send + Sync {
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
pub(crate) struct Flag(u8);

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
macro_rules! with_number {
    ($dtype:expr, $alias:ident => $body:expr) => {
        with_types!($dtype, $alias => $body;
            $crate::DType::F32 => f32, $crate::DType::F16 => half::f16, $crate::DType::I8 => i8,
            $crate::DType::U8 => u8, $crate::DType::I32 => i32, $crate::DType::I64 => i64,
            $crate::DType::Bool => $crate::dtype::Flag, $crate::DType::F64 => f64, $crate::DType::I16 => i16,
            $crate::DType::U16 => u16)
    };
}

/// Evaluates `$body` with `$alias` naming an integer as wide as `$dtype`, for kernels that only move data.
macro_rules! with_word {
    ($dtype:expr, $alias:ident => $body:expr) => {
        with_types!($dtype.size(), $alias => $body; 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
}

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
