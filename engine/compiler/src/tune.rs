//! Times the candidates for each layer on this machine.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use edge_boards::{Cuda, Target};
use edge_kernels_cpu::Cpu;
use edge_kernels_cpu::conv::{ALGORITHMS, ConvShape, LEAST_GAIN, WeightLayout, cheapest};
use edge_kernels_cuda::TILES;
use edge_plan::{ErrorKind, Memory, Program, Result, Step};
use edge_runtime::{Lent, Model, Pool, PoolOptions};

use crate::Compiled;
use crate::lower::{self, Choice};

const RUNS: usize = 5;

/// By plan and step.
type Steps<T> = BTreeMap<(usize, usize), T>;

/// Each step's shortest time within whole runs, so that caches are as cold as they will be.
fn time_steps(program: &Program, weights: &Arc<Memory>, cpu: Cpu, pool: &Pool) -> Result<Steps<Duration>> {
    let lent = Lent::new(Arc::clone(weights)).into();
    let model = Model::new(edge_plan::verify(program.clone(), weights.len())?, lent, cpu)?;
    let mut session = Arc::new(model).session(pool)?;
    let mut times = Steps::new();
    session.record(1, true)?;
    for (number, plan) in program.plans.iter().enumerate().flat_map(|plan| [plan; RUNS]) {
        session.set_batch(plan.batch as usize)?;
        // Inputs of zeros may well overflow a detector's capacity, after the layers have been timed.
        session.run().or_else(|cause| if cause.kind() == ErrorKind::Run { Ok(()) } else { Err(cause) })?;
        for (step, &time) in session.recorded(0).unwrap_or_default().steps.iter().enumerate() {
            times.entry((number, step)).and_modify(|best| *best = time.min(*best)).or_insert(time);
        }
    }
    Ok(times)
}

/// The best tile of each matrix product. Gives the weights back.
pub fn gpu_tiles(program: &Program, weights: Memory, cuda: Cuda) -> Result<(Steps<usize>, Memory)> {
    let weights = Arc::new(weights);
    let mut best = Steps::<(Duration, usize)>::new();
    for (tile, (rows, columns)) in TILES.into_iter().enumerate() {
        log::info!("timing tiles of {rows}x{columns}, {} of {}", tile + 1, TILES.len());
        let mut candidate = program.clone();
        crate::cuda::specialise(&mut candidate, cuda, &|_, _| Some(tile))?;
        for (step, time) in time_steps(&candidate, &weights, Cpu::portable(), &Pool::single_threaded())? {
            best.entry(step).and_modify(|best| *best = (time, tile).min(*best)).or_insert((time, tile));
        }
    }
    let weights = Arc::into_inner(weights).expect("the models that borrowed them are gone");
    Ok((best.into_iter().map(|(step, (_, tile))| (step, tile)).collect(), weights))
}

/// As lowering gave it to the choice.
fn shape_of(step: &Step) -> Option<ConvShape> {
    let shape = lower::shape_of(&step.stages.first()?.conv, step.inputs.first()?, step.outputs.first()?).ok()?;
    Some(ConvShape { batch: 1, has_small_sums: false, ..shape })
}

/// Compiles with the layout of weights that is fastest for each shape of layer, on so many threads.
pub fn convolutions(compile: &dyn Fn(Choice) -> Result<Compiled>, target: Target, threads: usize) -> Result<Compiled> {
    let cpu = edge_runtime::detect_cpu(Some(target.processor.kernels))?;
    let pool = PoolOptions::default().threads(threads).build()?;
    // The plain layouts come first, since enlarged weights must beat them clearly.
    let mut layouts: Vec<_> = ALGORITHMS.iter().map(|algorithm| algorithm.weights).collect();
    layouts.sort_by_key(|layout| (layout.transform.is_some(), layout.packing as i32));
    layouts.dedup_by_key(|layout| layout.packing);
    let mut best = HashMap::<ConvShape, (Duration, &WeightLayout)>::new();
    let mut shapes = HashSet::new();
    for (index, &layout) in layouts.iter().enumerate() {
        let fits =
            |shape: &ConvShape| cheapest(target.processor, shape, &|own| own.packing == layout.packing).is_some();
        if index > 0 && !shapes.iter().any(fits) {
            continue;
        }
        log::info!("timing weights that are packed as {}", layout.packing.variant_name());
        let Compiled { program, weights } =
            compile(&|target, shape| if fits(shape) { Some(layout) } else { lower::plain(target, shape) })?;
        let mut totals = HashMap::<_, Duration>::new();
        for ((plan, step), time) in time_steps(&program, &Arc::new(weights), cpu, &pool)? {
            if let Some(shape) = shape_of(&program.plans[plan].steps[step]) {
                *totals.entry(shape).or_default() += time;
            }
        }
        shapes.extend(totals.keys().copied());
        // Layers that no run reached are left to the estimate.
        for (shape, time) in totals.into_iter().filter(|(shape, time)| fits(shape) && !time.is_zero()) {
            let best = best.entry(shape).or_insert((time, layout));
            if time < best.0.mul_f64(1.0 - LEAST_GAIN / 2.0) {
                *best = (time, layout);
            }
        }
    }
    compile(&|target, shape| best.get(shape).map(|best| best.1).or_else(|| lower::estimated(target, shape)))
}
