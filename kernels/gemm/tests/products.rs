//! The products against plain loops, on every back end that this processor runs.

use std::cell::RefCell;
use std::ptr::null;

use edge_kernels_base::number::Number;
use edge_kernels_base::{Address, Kernel, Workers};
use edge_kernels_gemm::dot::{ByteDot, IntegerProduct, MAX_SUMS, MAX_WIDTH};
use edge_kernels_gemm::tile::FloatProduct;
use edge_kernels_gemm::{MatMul, with_dot};
use edge_simd::{Cpu, with_simd};
use edge_vocabulary::{Caches, Core, DEPTH_STEP, DType, KernelSet, Layout, Panels};
use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Fills what a kernel must leave alone.
const UNTOUCHED: f64 = 12_345.0;

fn cpus() -> impl Iterator<Item = Cpu> {
    KernelSet::available().map(|set| Cpu::new(set, Caches::default()).unwrap())
}

/// Every schedule runs on any core of its instruction set.
fn cpus_and_cores() -> impl Iterator<Item = (Cpu, Core)> {
    cpus().flat_map(|cpu| Core::ALL.map(|core| (cpu, core)))
}

/// Sums of their products are exact in float32, in any order, so results can be compared for equality.
fn eighths<T: Number>(rng: &mut Rng, count: usize) -> Vec<T> {
    (0..count).map(|_| T::from_double(f64::from(rng.i8(-16..=16)) / 8.0)).collect()
}

#[derive(Clone, Copy, Debug)]
struct Shape {
    rows: usize,
    depth: usize,
    columns: usize,
}

fn check_float_tile(cpu: Cpu, core: Core, Shape { rows, depth, columns }: Shape, runs: usize, rng: &mut Rng) {
    let width = cpu.set().panel_width(DType::F32);
    let columns = (columns - 1) % width + 1;
    let source_offset = rng.usize(..3);
    let target_offset = rng.usize(..3);
    let inputs: Vec<Vec<f32>> = (0..runs * rows).map(|_| eighths(rng, source_offset + depth)).collect();
    // Padding takes a stretch of the table, which may or may not cover whole tiles.
    let zeros = vec![0.0; source_offset + depth];
    let padded = rng.usize(..runs * rows)..rng.usize(..=runs * rows);
    let run_at = |entry: usize| if padded.contains(&entry) { &zeros } else { &inputs[entry] };
    let weights = eighths::<f32>(rng, runs * depth * width);
    let bias = rng.bool().then(|| eighths::<f32>(rng, columns));
    let adds = rng.bool();
    let clamp = [None, Some((0.0, f32::INFINITY)), Some((-1.0, 2.0))][rng.usize(..3)];
    let mut outputs: Vec<Vec<f32>> = (0..rows).map(|_| eighths(rng, target_offset + width + 1)).collect();

    let mut expected = outputs.clone();
    for row in 0..rows {
        for column in 0..columns {
            let target = &mut expected[row][target_offset + column];
            let mut sum = bias.as_ref().map_or(0.0, |bias| f64::from(bias[column]));
            for term in 0..runs * depth {
                let value = run_at(term / depth * rows + row)[source_offset + term % depth];
                sum += f64::from(value) * f64::from(weights[term * width + column]);
            }
            if adds {
                sum += f64::from(*target);
            }
            *target = clamp.map_or(sum as f32, |(low, high)| (sum as f32).clamp(low, high));
        }
    }

    let sources: Vec<_> = (0..runs * rows).map(|entry| run_at(entry).as_ptr()).collect();
    let targets: Vec<_> = outputs.iter_mut().map(|row| row.as_mut_ptr()).collect();
    let product = FloatProduct {
        core,
        rows,
        sources: sources.as_ptr(),
        table_stride: rows,
        source_offset,
        runs,
        run_length: depth,
        zeros: if rng.bool() { zeros.as_ptr() } else { null() },
        weights: weights.as_ptr(),
        upcoming: weights.as_ptr(),
        columns,
        bias: bias.as_ref().map_or(null(), |bias| bias.as_ptr()),
        addends: if adds { targets.as_ptr().cast() } else { null() },
        targets: targets.as_ptr(),
        target_offset,
        clamp,
    };
    // SAFETY: each buffer was made above with the length that its field states, and `columns` is within the panel.
    unsafe { with_simd!(cpu, s => product.run(s)) };
    assert_eq!(outputs, expected, "on {:?} for {core:?}", cpu.set());
}

fn check_integers<D: ByteDot>(dot: D, set: KernelSet, core: Core, shape: Shape, is_paired: bool, rng: &mut Rng) {
    let rows = shape.rows;
    let columns = (shape.columns - 1) % set.panel_width(DType::I8) + 1;
    let depth = shape.depth.next_multiple_of(DEPTH_STEP);
    let stride = depth + rng.usize(..3);
    // The extremes are frequent, since they are what would saturate.
    let lowest = if is_paired { -127 } else { -128 };
    let bytes: Vec<_> = (0..rows * stride).map(|_| [0, 255, rng.u8(..)][rng.usize(..3)]).collect();
    let weights: Vec<_> = (0..columns * depth).map(|_| [lowest, 127, rng.i8(lowest..)][rng.usize(..3)]).collect();
    let start: [i32; MAX_WIDTH] = std::array::from_fn(|_| rng.i32(-1000..1000));

    let mut expected = Vec::new();
    for row in 0..rows {
        for column in 0..columns {
            let value = |k: usize| i64::from(bytes[row * stride + k]) - i64::from(D::OFFSET);
            let sum: i64 = (0..depth).map(|k| value(k) * i64::from(weights[column * depth + k])).sum();
            expected.push(i64::from(start[column]) + sum);
        }
    }

    let panels = Panels::new(set, DType::I8, [1, columns, depth]);
    let mut panel = vec![0; panels.values()];
    let column = |column: usize, values: &mut [i8]| values.copy_from_slice(&weights[column * depth..][..depth]);
    panels.pack(&mut panel, column, &mut vec![0; panels.buffer_values()]);
    let inputs: Vec<_> = bytes.iter().map(|&byte| D::input(byte)).collect();
    let mut sums = vec![0; MAX_SUMS];
    let product = IntegerProduct::<D> {
        core,
        rows,
        source: inputs.as_ptr(),
        stride: stride as isize,
        depth,
        weights: panel.as_ptr(),
        upcoming: panel.as_ptr(),
        columns,
        start: &start,
        sums: sums.as_mut_ptr(),
    };
    let results = RefCell::new(Vec::new());
    let finish = |first: usize, count: usize, stride: usize| {
        let mut results = results.borrow_mut();
        assert_eq!(results.len(), first * columns);
        // SAFETY: `sums` has `MAX_SUMS` values, and the product does not write them during this call.
        let sums = unsafe { std::slice::from_raw_parts(product.sums, MAX_SUMS) };
        for row in 0..count {
            results.extend(sums[row * stride..][..columns].iter().map(|&sum| i64::from(sum)));
        }
    };
    // SAFETY: each buffer was made above with the length that its field states, and `columns` is within the panel.
    unsafe { product.run(dot, &finish) };
    assert_eq!(results.into_inner(), expected, "on {set:?} for {core:?}");
}

/// Has work cut up for several threads, and runs the tasks in turn.
struct InTurn {
    threads: usize,
    scratch_bytes: usize,
}

impl Workers for InTurn {
    fn threads(&self) -> usize {
        self.threads
    }

    fn each(&self, tasks: usize, task: &(dyn Fn(usize, Address) + Sync)) {
        let mut memory = vec![u8::MAX; self.scratch_bytes + 128];
        let start = memory.as_ptr().align_offset(64);
        for number in 0..tasks {
            task(number, Address(memory[start..].as_mut_ptr()));
        }
        assert!(memory[start + self.scratch_bytes..].iter().all(|&byte| byte == u8::MAX), "the scratch overflowed");
    }
}

fn check_matmul<T: Number>(cpu: Cpu, dtype: DType, Shape { rows, depth, columns }: Shape, rng: &mut Rng) {
    let batches = rng.usize(1..3);
    let right_batches = if rng.bool() { batches } else { 1 };
    // Rows that are adjacent, columns that are, and neither: each is packed in its own way.
    let (down, across) = [(columns, 1), (1, depth), (2 * columns, 2)][rng.usize(..3)];
    let right_values = 2 * depth * columns;
    let strided = |dims: [usize; 3], strides: [usize; 3]| Layout {
        strides: strides.iter().map(|&stride| stride as isize).collect(),
        ..Layout::dense(dtype, &dims)
    };
    let left_layout = Layout::dense(dtype, &[batches, rows, depth]);
    let right_layout = strided([right_batches, depth, columns], [right_values, down, across]);
    let output_stride = columns + 1;
    let output_layout = strided([batches, rows, columns], [rows * output_stride, output_stride, 1]);
    let mut left = eighths::<T>(rng, left_layout.len());
    let mut right = eighths::<T>(rng, right_batches * right_values);

    let mut expected = vec![UNTOUCHED; batches * rows * output_stride];
    for row in 0..batches * rows {
        let matrix = &right[row / rows % right_batches * right_values..];
        for column in 0..columns {
            let term = |k: usize| left[row * depth + k].to_double() * matrix[k * down + column * across].to_double();
            expected[row * output_stride + column] = (0..depth).map(term).sum();
        }
    }

    let kernel = MatMul::new(cpu, [&left_layout, &right_layout], &output_layout).unwrap();
    let workers = InTurn { threads: rng.usize(1..5), scratch_bytes: kernel.scratch_bytes() };
    let mut output = vec![T::from_double(UNTOUCHED); expected.len()];
    let address = |values: &mut [T]| Address(values.as_mut_ptr().cast());
    // SAFETY: the three buffers are separate, and each was made above to cover its layout.
    let outcome = unsafe { kernel.run(&[address(&mut left), address(&mut right)], address(&mut output), &workers) };
    assert_eq!(outcome, Ok(None));
    assert_eq!(output.into_iter().map(T::to_double).collect::<Vec<_>>(), expected, "{dtype:?} on {:?}", cpu.set());
}

type Sizes = std::ops::Range<usize>;

fn shapes(rows: Sizes, depth: Sizes, columns: Sizes) -> impl Strategy<Value = Shape> {
    (rows, depth, columns).prop_map(|(rows, depth, columns)| Shape { rows, depth, columns })
}

/// Small or empty, of several blocks of rows, of several slices of depth, and worth several tasks.
fn matmul_shapes() -> impl Strategy<Value = Shape> {
    prop_oneof![
        3 => shapes(0..14, 0..14, 0..80),
        1 => shapes(475..490, 1..6, 1..20),
        1 => shapes(1..4, 500..530, 1..20),
        1 => shapes(30..40, 60..70, 65..140),
    ]
}

fn config() -> ProptestConfig {
    ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn float_tiles_match_a_plain_loop(shape in shapes(1..24, 0..20, 1..65), runs in 1..4usize, seed: u64) {
        for (cpu, core) in cpus_and_cores() {
            check_float_tile(cpu, core, shape, runs, &mut Rng::with_seed(seed));
        }
    }

    #[test]
    fn integer_products_match_a_plain_loop(shape in shapes(1..90, 1..33, 1..65), is_paired: bool, seed: u64) {
        for (cpu, core) in cpus_and_cores() {
            let mut rng = Rng::with_seed(seed);
            with_dot!(cpu, is_paired, dot => check_integers(dot, cpu.set(), core, shape, is_paired, &mut rng));
        }
    }

    #[test]
    fn matmul_matches_a_plain_loop(shape in matmul_shapes(), seed: u64) {
        for cpu in cpus() {
            check_matmul::<f32>(cpu, DType::F32, shape, &mut Rng::with_seed(seed));
            check_matmul::<f64>(cpu, DType::F64, shape, &mut Rng::with_seed(seed));
        }
    }
}
