//! The floating-point mode, so that neither results nor speed depend on the caller's or on the values.

/// What becomes of subnormal inputs and results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subnormals {
    Flushed,
    Kept,
}

/// Runs `work` with rounding to nearest, no traps and IEEE's NaNs and halves, then restores the thread's mode.
///
/// Flushing is the engine's one exception to Rust's rule that the mode stays at its default. It is contained: `work`
/// is called through a pointer from a function that is never inlined, so no arithmetic moves across the switch, and
/// it holds only kernels, for which either treatment of a subnormal is a right answer.
#[inline(never)]
fn switch(subnormals: Subnormals, work: &mut dyn FnMut()) {
    struct Restore(mode::Word);
    impl Drop for Restore {
        fn drop(&mut self) {
            mode::write(self.0);
        }
    }
    let _saved = Restore(mode::read());
    mode::write(if subnormals == Subnormals::Flushed { mode::STANDARD | mode::FLUSH } else { mode::STANDARD });
    std::hint::black_box(work)();
}

/// Gives what `work` returns in the engine's own mode. The thread then has its mode back.
pub fn in_float_mode<T>(subnormals: Subnormals, work: impl FnOnce() -> T) -> T {
    let mut work = Some(work);
    let mut result = None;
    switch(subnormals, &mut || result = work.take().map(|work| work()));
    result.expect("`switch` calls its work once")
}

/// This thread's treatment, for passing on to its helpers.
pub fn current_subnormals() -> Subnormals {
    if mode::read() & mode::FLUSH == 0 { Subnormals::Kept } else { Subnormals::Flushed }
}

#[cfg(target_arch = "x86_64")]
mod mode {
    use std::arch::asm;

    pub type Word = u32;
    /// MXCSR with every exception masked.
    pub const STANDARD: Word = 0x1f80;
    /// FTZ and DAZ.
    pub const FLUSH: Word = 1 << 15 | 1 << 6;

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: stores four bytes into `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: `word` came from `read`, or is made of the constants above.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod mode {
    use std::arch::asm;

    pub type Word = u64;
    pub const STANDARD: Word = 0;
    /// FZ in FPCR. FZ16 stays off: it would erase every half-precision value below 6.1e-5.
    pub const FLUSH: Word = 1 << 24;

    pub fn read() -> Word {
        let word;
        // SAFETY: reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: `word` came from `read`, or is made of the constants above.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

/// Other processors keep their mode.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod mode {
    pub type Word = u8;
    pub const STANDARD: Word = 0;
    pub const FLUSH: Word = 0;

    pub fn read() -> Word {
        0
    }

    pub fn write(_: Word) {}
}
