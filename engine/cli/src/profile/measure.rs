//! Times a model and its steps.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use edge_boards::Machine;
use edge_engine::{Session, StepInfo};
use edge_plan::{Op, Plan, Region};

use super::contention::Contention;
use super::{Buffer, Profile, Step};
use crate::arguments::Common;
use crate::setup::Request;
use crate::{boards, inspect};

const RUNS: (usize, usize) = (5, 200);

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

/// Calls `work` a few times, and then as often as fits in about so many seconds.
fn repeat(seconds: f64, mut work: impl FnMut() -> Result<()>) -> Result<()> {
    let start = Instant::now();
    (0..RUNS.1).take_while(|&run| run < RUNS.0 || start.elapsed().as_secs_f64() < seconds).try_for_each(|_| work())
}

fn timed_run(session: &mut Session) -> Result<Duration> {
    let start = Instant::now();
    session.run()?;
    Ok(start.elapsed())
}

/// The median, in milliseconds.
pub fn latency(session: &mut Session, seconds: f64) -> Result<f64> {
    let mut times = Vec::new();
    repeat(seconds, || timed_run(session).map(|time| times.push(time)))?;
    Ok(median(times))
}

fn class(info: &StepInfo, op: Option<&Op>) -> &'static str {
    match (op, info.kind) {
        (_, "matmul") => "matrix product",
        (Some(Op::Conv(conv)), _) if conv.window.len() == 3 => "3D convolution",
        _ if info.kernel.ends_with("depthwise") => "depthwise convolution",
        (Some(Op::Conv(conv)), _) if conv.groups > 1 => "grouped convolution",
        (_, "conv") => "convolution",
        (_, "elementwise") => "element-wise",
        (_, kind) => kind,
    }
}

fn buffers(plan: &Plan) -> Vec<Buffer> {
    let mut used = vec![None; plan.buffers.len()];
    for (index, step) in plan.steps.iter().enumerate() {
        step.operands()
            .filter_map(|operand| operand.buffer)
            .for_each(|buffer| used[buffer as usize].get_or_insert([index; 2])[1] = index);
    }
    let in_arena = plan.buffers.iter().zip(used).filter(|(buffer, _)| buffer.region() == Region::Arena);
    in_arena
        .filter_map(|(buffer, steps)| Some(Buffer { offset: buffer.offset, bytes: buffer.bytes, steps: steps? }))
        .collect()
}

pub fn measure(path: &Path, common: &Common) -> Result<Profile> {
    let request = Request::new(path, common)?;
    let model = request.options.open(path)?;
    let pool = request.pool()?;
    let mut session = model.session(&pool)?;
    let batch = request.fill(&model, &mut session)?;
    let infos = model.steps_at(batch).unwrap_or_default();
    let position = model.batches().position(|own| own == batch);
    let plan = &model.program().plans[position.unwrap_or(0)];
    session.run()?;

    // In turns, so that a machine whose speed drifts treats both alike.
    let mut plain = Vec::new();
    let mut times = vec![Vec::new(); infos.len()];
    let contention = Contention::start();
    repeat(3.0, || {
        session.record(0, false)?;
        plain.push(timed_run(&mut session)?);
        session.record(1, true)?;
        session.run()?;
        times.iter_mut().zip(session.recorded(0).unwrap_or_default().steps).for_each(|(times, &time)| times.push(time));
        Ok(())
    })?;
    let lost_share = contention.lost_share(inspect::device(&model) == "cpu");
    let health = Machine::this().health();

    let described = infos.into_iter().zip(&plan.steps).zip(times).zip(session.thread_spans().chunks(pool.threads()));
    let steps = described.map(|(((info, step), times), spans)| {
        let time_ms = median(times).max(1e-6);
        Step {
            class: class(&info, step.op.as_ref()),
            input_shape: step
                .inputs
                .first()
                .map_or(Vec::new(), |input| input.dims.iter().map(|&size| size as usize).collect()),
            time_ms,
            gflops: 2.0 * info.multiply_adds as f64 / time_ms / 1e6,
            gbytes_per_second: info.bytes as f64 / time_ms / 1e6,
            // The work of a step with counts is not that of its capacity.
            limit: if step.is_dynamic() || step.sets.is_some() { "data" } else { "" },
            tiny_weights: step.weights.map_or(0.0, |weights| weights.tiny_share),
            weight_magnitude: step.weights.map(|weights| weights.exponent.exp2()),
            spans: spans.iter().map(|span| [span.start, span.end].map(|time| time.as_secs_f64() * 1e6)).collect(),
            nodes: info.nodes,
            kind: info.kind,
            kernel: info.kernel,
            precision: info.precision,
            device: info.device,
            reason: info.reason,
            shape: info.shape,
            multiply_adds: info.multiply_adds,
            bytes: info.bytes,
            ..Step::default()
        }
    });
    let mut profile = Profile {
        model: path.to_string_lossy().into(),
        machine: boards::machine_text(),
        running_on: inspect::running_on(&model, pool.threads()),
        device: inspect::device(&model),
        precision: inspect::precision(&model).0,
        threads: pool.threads(),
        batch,
        latency_ms: median(plain),
        steps: steps.collect(),
        buffers: buffers(plan),
        health,
        lost_share,
        is_compiled: crate::setup::is_compiled(path),
        is_debug_build: cfg!(debug_assertions),
        ..Profile::default()
    };
    let total = profile.steps_ms();
    profile.steps.iter_mut().for_each(|step| step.share = step.time_ms / total);
    Ok(profile)
}
