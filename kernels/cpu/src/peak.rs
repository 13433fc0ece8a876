//! Work for measuring a core's multiply-add rate.

use std::hint::black_box;

use edge_simd::{Arithmetic, Cpu, Simd, Vector};

/// Runs independent multiply-adds on registers alone, and returns how many floating-point operations that was.
pub fn multiply_adds(cpu: Cpu, rounds: usize) -> f64 {
    with_simd!(cpu, s => chains(s, rounds))
}

#[inline(always)]
fn chains<S: Simd>(s: S, rounds: usize) -> f64 {
    // Enough chains to hide the latency on every back end, and few enough to stay in 16 registers.
    const CHAINS: usize = 12;
    let factor = s.splat(black_box(0.5));
    let term = s.splat(black_box(1e-9));
    let mut sums = [term; CHAINS];
    for sum in &mut sums {
        *sum = s.splat(black_box(1.0));
    }
    for _ in 0..rounds {
        for sum in &mut sums {
            *sum = term.mul_add(factor, *sum);
        }
    }
    for sum in sums {
        black_box(sum.sum());
    }
    2.0 * (rounds * CHAINS * S::LANES) as f64
}
