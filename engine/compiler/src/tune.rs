//! Times the candidates for each layer on this machine. One whose results differ from the first's is left out.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use edge_boards::Target;
use edge_kernels_cpu::Cpu;
use edge_kernels_cpu::conv::{ALGORITHMS, ConvShape, LEAST_GAIN, WeightLayout, cheapest};
use edge_plan::{ErrorKind, Result, Step};
use edge_runtime::{Model, Pool, PoolOptions};

use crate::lower::{self, Choice, Layer};
use crate::{Compiled, Difference, Probe, Probing, fill_at_random, rounding_limit};

const RUNS: usize = 5;
/// So many of the tiles that are fastest by estimate are timed.
const TILES: usize = 8;
/// Candidates are compiled with this, which is little enough to leave the caches much as they were.
pub const PROBING: Probing = Probing { most_elements: 4096, nodes: None };

/// By plan and step, as numbered without probes.
type Steps<T> = BTreeMap<(usize, usize), T>;

struct Timed {
    /// The shortest within whole runs, so that caches are as cold as they will be.
    time: Duration,
    /// Of a convolution, as lowering gave it to the choice.
    shape: Option<ConvShape>,
}

/// A sample of one step's result.
struct Sample {
    probe: Probe,
    values: Vec<f32>,
    limit: f64,
    nodes: Vec<String>,
}

#[derive(Default)]
struct Trial {
    steps: Steps<Timed>,
    samples: Vec<Sample>,
}

fn shape_of(step: &Step) -> Option<ConvShape> {
    let shape = lower::shape_of(&step.stages.first()?.conv, step.inputs.first()?, step.outputs.first()?).ok()?;
    Some(ConvShape { batch: 1, has_small_sums: false, ..shape })
}

impl Trial {
    fn run(Compiled { program, weights, probes }: Compiled, cpu: Cpu, pool: &Pool) -> Result<Self> {
        let model = Arc::new(Model::new(edge_plan::verify(program, weights.len())?, weights.into(), cpu)?);
        let program = model.program();
        let mut session = model.session(pool)?;
        let mut trial = Self::default();
        session.record(RUNS, true)?;
        for (number, (plan, probes)) in program.plans.iter().zip(probes).enumerate() {
            session.set_batch(plan.batch as usize)?;
            let middles = plan.dimensions.iter().map(|own| Some(own.least.midpoint(own.most) as usize));
            session.choose_sizes(&middles.collect::<Vec<_>>())?;
            let mut random = fastrand::Rng::with_seed(0);
            for input in 0..program.inputs.len() {
                fill_at_random(session.input(input)?, &mut random)?;
            }
            for _ in 0..RUNS {
                // Noise may well overflow a detector's capacity, after the layers have been timed.
                session
                    .run_and_rewind()
                    .or_else(|cause| if cause.kind() == ErrorKind::Run { Ok(()) } else { Err(cause) })?;
            }
            let copies: HashSet<_> = probes.iter().map(|probe| probe.copy).collect();
            let own_steps = plan.steps.iter().enumerate().filter(|(index, _)| !copies.contains(index));
            for (unprobed, (index, step)) in own_steps.enumerate() {
                let times = (0..RUNS).filter_map(|age| session.recorded(age)?.steps.get(index).copied());
                trial
                    .steps
                    .insert((number, unprobed), Timed { time: times.min().unwrap_or_default(), shape: shape_of(step) });
            }
            let steps = model.steps(plan.batch as usize).unwrap_or_default();
            let limit = rounding_limit(&steps);
            let values: &[f32] = bytemuck::cast_slice(session.output_so_far(program.outputs.len() - 1)?);
            trial.samples.extend(probes.into_iter().map(|probe| Sample {
                values: values[probe.elements.clone()].to_vec(),
                limit,
                nodes: steps[probe.copy - 1].nodes.clone(),
                probe,
            }));
        }
        Ok(trial)
    }

    /// Says where it does not.
    fn agrees_with(&self, first: &Self) -> bool {
        let differs = |(own, expected): &(&Sample, &Sample)| {
            !Difference::between(&own.values, &expected.values, own.probe.dtype).is_within(own.limit)
        };
        let found = self.samples.iter().zip(&first.samples).find(differs);
        if let Some((Sample { nodes, .. }, _)) = found {
            log::warn!("this candidate is left out, since its result differs at {nodes:?}: edge-run check says more");
        }
        found.is_none()
    }
}

/// The rank of each step's fastest tile. `compile(rank)` gives every product the tile of that rank.
pub fn gpu_tiles(compile: &dyn Fn(usize) -> Result<Compiled>) -> Result<Steps<usize>> {
    let mut best = Steps::<(Duration, usize)>::new();
    let mut first = None;
    for rank in 0..TILES {
        log::info!("timing tiles, {} of {TILES}", rank + 1);
        let trial = Trial::run(compile(rank)?, Cpu::portable(), &Pool::single_threaded())?;
        if first.as_ref().is_some_and(|first| !trial.agrees_with(first)) {
            continue;
        }
        for (&step, &Timed { time, .. }) in &trial.steps {
            best.entry(step).and_modify(|best| *best = (time, rank).min(*best)).or_insert((time, rank));
        }
        first.get_or_insert(trial);
    }
    Ok(best.into_iter().map(|(step, (_, rank))| (step, rank)).collect())
}

/// The layout of weights that is fastest for each shape of layer, on so many threads.
pub fn convolutions(
    compile: &dyn Fn(Choice) -> Result<Compiled>,
    target: Target,
    threads: usize,
) -> Result<HashMap<ConvShape, &'static WeightLayout>> {
    let cpu = edge_runtime::detect_cpu(Some(target.processor.kernels))?;
    let pool = PoolOptions::default().threads(threads).build()?;
    let mut enlarging: Vec<_> =
        ALGORITHMS.iter().map(|own| own.weights).filter(|own| own.transform.is_some()).collect();
    enlarging.sort_by_key(|layout| layout.packing as i32);
    enlarging.dedup_by_key(|layout| layout.packing);

    log::info!("timing weights at their own size");
    let plain = Trial::run(compile(&lower::plain)?, cpu, &pool)?;
    let plain_layout = |shape: ConvShape| lower::plain(target, &Layer { largest: shape, typical: shape });
    let mut best: HashMap<_, _> =
        totals(&plain).filter_map(|(shape, time)| Some((shape, (time, plain_layout(shape)?)))).collect();
    for layout in enlarging {
        let fits =
            |shape: &ConvShape| cheapest(target.processor, shape, &|own| own.packing == layout.packing).is_some();
        if !best.keys().any(fits) {
            continue;
        }
        log::info!("timing weights that are packed as {}", layout.packing.variant_name());
        let compiled =
            compile(&|target, layer| if fits(&layer.largest) { Some(layout) } else { lower::plain(target, layer) })?;
        let trial = Trial::run(compiled, cpu, &pool)?;
        if !trial.agrees_with(&plain) {
            continue;
        }
        for (shape, time) in totals(&trial).filter(|(shape, _)| fits(shape)) {
            // Enlarged weights must win clearly.
            if let Some(best) = best.get_mut(&shape).filter(|best| time < best.0.mul_f64(1.0 - LEAST_GAIN / 2.0)) {
                *best = (time, layout);
            }
        }
    }
    Ok(best.into_iter().map(|(shape, (_, layout))| (shape, layout)).collect())
}

/// Layers that no run reached are left to the estimate.
fn totals(trial: &Trial) -> impl Iterator<Item = (ConvShape, Duration)> {
    let mut totals = HashMap::<_, Duration>::new();
    for step in trial.steps.values() {
        if let Some(shape) = step.shape {
            *totals.entry(shape).or_default() += step.time;
        }
    }
    totals.into_iter().filter(|(_, time)| !time.is_zero())
}

#[cfg(test)]
mod tests {
    use edge_vocabulary::{DType, KernelSet};

    use super::*;
    use crate::Options;
    use crate::onnx::{Attribute, Source, Writer};

    /// A layer that enlarged weights make much faster, with `weight` on every tap.
    fn layer(weight: f32) -> Source {
        let mut writer = Writer::default();
        let x = writer.input("x", DType::F32, &[1, 32, 24, 24]);
        let weights = writer.floats(&[32, 32, 3, 3], &[weight; 32 * 32 * 9]);
        let y = writer.node("Conv", &[&x, &weights], [("pads", Attribute::Ints(&[1; 4]))]);
        writer.output(&y);
        Source::new(writer.finish(17), None).unwrap()
    }

    fn compiled(weight: f32, choice: Choice) -> Result<Compiled> {
        let options = Options { probing: Some(PROBING), ..Options::default() };
        crate::plan(&layer(weight), &options, Target::cpu(KernelSet::best()), choice, &|_, _| 0)
    }

    #[test]
    fn only_a_candidate_with_other_results_is_refused() {
        let trial = |weight: f32, choice: Choice| {
            let cpu = edge_runtime::detect_cpu(None).unwrap();
            Trial::run(compiled(weight, choice).unwrap(), cpu, &Pool::single_threaded()).unwrap()
        };
        let plain = trial(0.1, &lower::plain);
        assert!(trial(0.1, &lower::estimated).agrees_with(&plain));
        assert!(!trial(0.101, &lower::estimated).agrees_with(&plain));
    }

    #[test]
    fn a_wrong_candidate_is_never_chosen() {
        let calls = std::cell::Cell::new(0);
        let later_ones_are_wrong = |choice: Choice| compiled(if calls.replace(1) == 0 { 0.1 } else { 0.2 }, choice);
        let best = convolutions(&later_ones_are_wrong, Target::cpu(KernelSet::best()), 1).unwrap();
        assert!(best.len() == 1 && best.values().all(|layout| layout.transform.is_none()));
        let ranks = gpu_tiles(&|rank| compiled(if rank == 0 { 0.1 } else { 0.2 }, &lower::plain)).unwrap();
        assert!(!ranks.is_empty() && ranks.values().all(|&rank| rank == 0));
    }
}
