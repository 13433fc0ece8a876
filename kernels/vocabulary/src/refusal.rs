//! Saying no without allocating.

/// Why a kernel cannot be built for its operands.
pub type Refusal = &'static str;

/// Returns the refusal unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $refusal:expr) => {
        let holds: bool = $condition;
        if !holds {
            return Err($refusal);
        }
    };
}
