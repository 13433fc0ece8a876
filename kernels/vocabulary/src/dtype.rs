//! Element types.

coded_enum! {
    /// Kernels take `U32` and `U64` for their signed twins. The compiler spells out whatever depends on the sign.
    DType { F32 = 0, F16 = 1, I8 = 2, U8 = 3, I32 = 4, I64 = 5, Bool = 6, F64 = 7, I16 = 8, U16 = 9, U32 = 10, U64 = 11, }
}

impl DType {
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool => 1,
            Self::F16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    pub const fn is_wide_unsigned(self) -> bool {
        matches!(self, Self::U32 | Self::U64)
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// The lowest and the highest value of an integer type or a truth value, as kernels see it.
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
            Self::U32 => "uint32",
            Self::U64 => "uint64",
        }
    }
}

impl std::fmt::Display for DType {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(self.name())
    }
}
