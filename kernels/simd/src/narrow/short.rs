//! Moves up to 16 bytes without touching their neighbours, for instruction sets that cannot mask narrow lanes.

/// The bytes from `count` on are zero.
///
/// # Safety
/// `source` is valid for `count` bytes, at most 16.
#[inline(always)]
pub unsafe fn read(source: *const u8, count: usize) -> u128 {
    debug_assert!(count <= 16);
    macro_rules! both_ends {
        ($word:ty) => {{
            let last = count - size_of::<$word>();
            // SAFETY: `count` is at least one word. Where the two words overlap, they agree.
            let word = |at: usize| unsafe { source.add(at).cast::<$word>().read_unaligned() };
            let low = u128::from(word(0));
            let high = u128::from(word(last));
            low | high << (8 * last)
        }};
    }
    match count {
        8.. => both_ends!(u64),
        4.. => both_ends!(u32),
        2.. => both_ends!(u16),
        1 => both_ends!(u8),
        0 => 0,
    }
}

/// # Safety
/// `target` is valid for `count` bytes, at most 16.
#[inline(always)]
pub unsafe fn write(bytes: u128, target: *mut u8, count: usize) {
    debug_assert!(count <= 16);
    macro_rules! both_ends {
        ($word:ty) => {
            for at in [0, count - size_of::<$word>()] {
                // SAFETY: `count` is at least one word.
                unsafe { target.add(at).cast::<$word>().write_unaligned((bytes >> (8 * at)) as $word) }
            }
        };
    }
    match count {
        8.. => both_ends!(u64),
        4.. => both_ends!(u32),
        2.. => both_ends!(u16),
        1 => both_ends!(u8),
        0 => {}
    }
}
