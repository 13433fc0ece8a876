//! Measures what this machine does at best, by running the kindest layer that there is.

use std::collections::BTreeSet;

use anyhow::Result;
use edge_engine::tooling::{DType, Writer};
use edge_engine::{Device, Options, Precision};

use super::{Peak, Profile};
use crate::arguments::Common;
use crate::setup;

/// The rows, depth and columns of a product whose operands stay in cache.
const PRODUCT: [i64; 3] = [960, 256, 256];
/// More floats than any board's caches hold.
const STREAM: i64 = 8 << 20;

fn product(rows: i64, is_integer: bool) -> Vec<u8> {
    let mut w = Writer::default();
    let [_, depth, columns] = PRODUCT;
    let count = (depth * columns) as usize;
    let one = w.floats(&[], &[1.0]);
    let operands = if is_integer {
        let bytes =
            [w.input("x", DType::U8, &[rows, depth]), w.constant(DType::I8, &[depth, columns], &vec![1i8; count])];
        bytes.map(|bytes| w.node("DequantizeLinear", &[&bytes, &one], []))
    } else {
        [w.input("x", DType::F32, &[rows, depth]), w.floats(&[depth, columns], &vec![1.0; count])]
    };
    let y = w.node("MatMul", &[&operands[0], &operands[1]], []);
    w.output(&y);
    w.finish(13)
}

fn stream() -> Vec<u8> {
    let mut w = Writer::default();
    let x = w.input("x", DType::F32, &[STREAM]);
    let y = w.node("Relu", &[&x], []);
    w.output(&y);
    w.finish(13)
}

/// One row by a matrix as large as the stream. Reading alone can be faster than reading and writing.
fn reading_stream() -> Vec<u8> {
    const DEPTH: i64 = 2048;
    let mut w = Writer::default();
    let x = w.input("x", DType::F32, &[1, DEPTH]);
    let weights = w.floats(&[DEPTH, STREAM / DEPTH], &vec![1.0; STREAM as usize]);
    let y = w.node("MatMul", &[&x, &weights], []);
    w.output(&y);
    w.finish(13)
}

fn memory_peak(options: &Options, common: &Common) -> Result<f64> {
    let [_, both_ways] = rates(stream(), options, common)?;
    let [_, reading] = rates(reading_stream(), options, common)?;
    Ok(both_ways.max(reading))
}

/// The best rates of a small model's main step: GFLOP/s and GB/s.
fn rates(file: Vec<u8>, options: &Options, common: &Common) -> Result<[f64; 2]> {
    const RUNS: usize = 8;
    let model = options.from_owned(file)?;
    let mut session = model.session(&setup::pool_options(common).build()?)?;
    let steps = model.steps();
    let main = (0..steps.len()).max_by_key(|&step| steps[step].multiply_adds).unwrap_or(0);
    session.touch_memory();
    session.record(RUNS, true)?;
    (0..RUNS).try_for_each(|_| session.run())?;
    let best = (0..RUNS).filter_map(|age| Some(session.recorded(age)?.steps[main].as_nanos().max(1))).min().unwrap_or(1)
        as f64;
    Ok([2.0 * steps[main].multiply_adds as f64 / best, steps[main].bytes as f64 / best])
}

/// Measures the peaks for each device and precision that the model uses, and gives each step its limit.
pub fn add_rooflines(profile: &mut Profile, common: &Common) -> Result<()> {
    let precision_of = |step: &super::Step| {
        if step.multiply_adds > 0 && matches!(step.precision, "fp16" | "int8") { step.precision } else { "fp32" }
    };
    let used: BTreeSet<_> = profile.steps.iter().map(|step| (step.device, precision_of(step))).collect();
    for (device, precision) in used {
        let mut options = Options::default().device(if device == "cuda" { Device::Cuda } else { Device::Cpu });
        options = common.kernels.iter().fold(options, |options, name| options.kernels(name));
        let known = profile.peaks.iter().find(|peak| peak.device == device).map(|peak| Ok(peak.gbytes_per_second));
        let gbytes_per_second = known.unwrap_or_else(|| memory_peak(&options, common))?;
        let rows = PRODUCT[0] * if device == "cuda" { 8 } else { profile.threads as i64 };
        let options = options.precision(if precision == "fp16" { Precision::Fp16 } else { Precision::Fp32 });
        let [gflops, _] = rates(product(rows, precision == "int8"), &options, common)?;
        profile.peaks.push(Peak { device, precision, gflops, gbytes_per_second });
    }
    for step in profile.steps.iter_mut().filter(|step| step.limit.is_empty()) {
        let Some(peak) =
            profile.peaks.iter().find(|peak| (peak.device, peak.precision) == (step.device, precision_of(step)))
        else {
            continue;
        };
        let arithmetic = step.gflops / peak.gflops;
        let memory = step.gbytes_per_second / peak.gbytes_per_second;
        step.roofline_ms = step.time_ms * arithmetic.max(memory);
        step.limit = if arithmetic > memory { "arithmetic" } else { "memory" };
    }
    Ok(())
}
