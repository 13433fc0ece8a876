//! Flush-to-zero, so that speed never depends on the values.

/// Runs `work` with subnormal inputs and results flushed to zero, then restores the thread's mode.
///
/// This is the engine's one exception to Rust's rule that the floating-point mode stays at its default. It is
/// contained: `work` is called through a pointer from a function that is never inlined, so no arithmetic moves
/// across the switch, and it holds only kernels, for which either treatment of a subnormal is a right answer.
#[inline(never)]
pub fn flushing_subnormals(work: &mut dyn FnMut()) {
    struct Restore(mode::Word);
    impl Drop for Restore {
        fn drop(&mut self) {
            mode::write(self.0);
        }
    }
    let saved = Restore(mode::read());
    mode::write(saved.0 | mode::FLUSH);
    std::hint::black_box(work)();
}

#[cfg(target_arch = "x86_64")]
mod mode {
    use std::arch::asm;

    pub type Word = u32;
    /// FTZ and DAZ in MXCSR.
    pub const FLUSH: Word = 1 << 15 | 1 << 6;

    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: stores four bytes into `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: `word` came from `read`, with at most the two defined `FLUSH` bits added.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod mode {
    use std::arch::asm;

    pub type Word = u64;
    /// FZ in FPCR. FZ16 stays off: it would erase every half-precision value below 6.1e-5.
    pub const FLUSH: Word = 1 << 24;

    pub fn read() -> Word {
        let word;
        // SAFETY: reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack)) };
        word
    }

    pub fn write(word: Word) {
        // SAFETY: `word` came from `read`, with at most the defined `FLUSH` bit added.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

/// Other processors keep their subnormals.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod mode {
    pub type Word = u8;
    pub const FLUSH: Word = 0;

    pub fn read() -> Word {
        0
    }

    pub fn write(_: Word) {}
}
