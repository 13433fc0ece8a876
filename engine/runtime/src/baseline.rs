//! Ends a program that was built for a newer core with a message, before its first such instruction would kill it.

/// What the build assumes, as bits of `AT_HWCAP` and `AT_HWCAP2`.
const ASSUMED: [libc::c_ulong; 2] = [
    (cfg!(target_feature = "lse") as libc::c_ulong) << 8
        | (cfg!(target_feature = "fp16") as libc::c_ulong) << 10
        | (cfg!(target_feature = "rcpc") as libc::c_ulong) << 15
        | (cfg!(target_feature = "dotprod") as libc::c_ulong) << 20
        | (cfg!(target_feature = "sve") as libc::c_ulong) << 22,
    (cfg!(target_feature = "i8mm") as libc::c_ulong) << 13,
];

/// Runs before `main`, since Rust's own start uses the newer atomics.
#[used]
#[unsafe(link_section = ".init_array.00050")]
static CHECK: extern "C" fn() = {
    extern "C" fn check() {
        const MESSAGE: &str = "error: this program was built for a newer processor than this one\nhelp: build it for this board, as with cross/build BOARD\n";
        // SAFETY: these calls need nothing but a valid text.
        unsafe {
            if ASSUMED[0] & !libc::getauxval(libc::AT_HWCAP) != 0 || ASSUMED[1] & !libc::getauxval(libc::AT_HWCAP2) != 0
            {
                libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
                libc::_exit(1);
            }
        }
    }
    check
};
