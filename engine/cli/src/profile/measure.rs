//! Times a model and its steps.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use edge_engine::tooling::{ArenaBuffer, LayerDetails, Machine, arena_buffers, is_compiled, step_details, step_infos};
use edge_engine::{Session, StepInfo};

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
    session.run_and_rewind()?;
    Ok(start.elapsed())
}

/// The median, in milliseconds.
pub fn latency(session: &mut Session, seconds: f64) -> Result<f64> {
    let mut times = Vec::new();
    repeat(seconds, || timed_run(session).map(|time| times.push(time)))?;
    Ok(median(times))
}

fn class(info: &StepInfo, layer: Option<LayerDetails>) -> &'static str {
    match (layer, info.kind) {
        (_, "matmul") => "matrix product",
        _ if info.kernel.ends_with("chain") => "convolution chain",
        (Some(layer), _) if layer.spatial_axes == 3 => "3D convolution",
        _ if info.kernel.ends_with("depthwise") => "depthwise convolution",
        (Some(layer), _) if layer.groups > 1 => "grouped convolution",
        (None, "conv") => "transposed convolution",
        (_, "conv") => "convolution",
        (_, "elementwise") => "element-wise",
        (_, kind) => kind,
    }
}

fn buffer(ArenaBuffer { offset, bytes, steps }: ArenaBuffer) -> Buffer {
    Buffer { offset, bytes, steps: steps.into_inner().into() }
}

pub fn measure(path: &Path, common: &Common) -> Result<Profile> {
    let request = Request::new(path, common)?;
    let model = request.options.open(path)?;
    let pool = request.pool()?;
    let mut session = model.session(&pool)?;
    request.fill(&mut session)?;
    session.run_and_rewind()?;
    let batch = session.batch();
    let infos = step_infos(&session);
    let details = step_details(&session);

    // In turns, so that a machine whose speed drifts treats both alike.
    let mut plain = Vec::new();
    let mut times = vec![Vec::new(); infos.len()];
    let contention = Contention::start();
    repeat(3.0, || {
        session.record(0, false)?;
        plain.push(timed_run(&mut session)?);
        session.record(1, true)?;
        session.run_and_rewind()?;
        times.iter_mut().zip(session.recorded(0).unwrap_or_default().steps).for_each(|(times, &time)| times.push(time));
        Ok(())
    })?;
    let lost_share = contention.lost_share(inspect::device(&model) == "cpu");
    let health = Machine::this().health();

    let described = infos.into_iter().zip(details).zip(times).zip(session.thread_spans().chunks(pool.threads()));
    let steps = described.map(|(((info, step), times), spans)| {
        let time_ms = median(times).max(1e-6);
        Step {
            class: class(&info, step.layer),
            input_shape: step.input_shape,
            time_ms,
            gflops: 2.0 * info.multiply_adds as f64 / time_ms / 1e6,
            gbytes_per_second: info.bytes as f64 / time_ms / 1e6,

            limit: if step.is_counted { "data" } else { "" },
            tiny_weights: step.layer.map_or(0.0, |layer| layer.tiny_share),
            weight_magnitude: step.layer.map(|layer| layer.magnitude),
            filter: step.filter,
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
        buffers: arena_buffers(&model, batch).into_iter().map(buffer).collect(),
        health,
        lost_share,
        is_compiled: is_compiled(path),
        is_debug_build: cfg!(debug_assertions),
        ..Profile::default()
    };
    let total = profile.steps_ms();
    profile.steps.iter_mut().for_each(|step| step.share = step.time_ms / total);
    Ok(profile)
}
