//! Times the candidates for each layer on this machine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use edge_boards::{Cuda, Target};
use edge_kernels_cpu::Cpu;
use edge_kernels_cuda::TILES;
use edge_plan::op::window_of;
use edge_plan::{ErrorKind, Memory, Op, Program, Result, Step};
use edge_runtime::{Lent, Model, Pool, PoolOptions};
use edge_vocabulary::slot;

use crate::Compiled;
use crate::lower::algorithm::{Choice, LEAST_GAIN, LayerSizes, SIDES};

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

fn sizes_of(step: &Step) -> Option<LayerSizes> {
    let (
        Some(Op::Conv(conv @ edge_plan::op::Conv { groups: 1, integer: None, .. })),
        &[_, depth, height, width, outputs],
    ) = (&step.op, &step.output.dims[..])
    else {
        return None;
    };
    let window = window_of(&conv.window).ok()?;
    let inputs = *step.inputs[slot::INPUT].dims.last()? as usize;
    Some(LayerSizes {
        window,
        inputs,
        outputs: outputs as usize,
        size: [depth, height, width].map(|size| size as usize),
    })
}

/// Compiles with the algorithm that is fastest for each size of layer, on so many threads.
pub fn convolutions(compile: &dyn Fn(Choice) -> Result<Compiled>, target: Target, threads: usize) -> Result<Compiled> {
    let cpu = edge_runtime::detect_cpu(Some(target.kernels))?;
    let pool = PoolOptions::default().threads(threads).build()?;
    let mut best = BTreeMap::<LayerSizes, (Duration, Option<usize>)>::new();
    for (index, side) in [None].into_iter().chain(SIDES.map(Some)).enumerate() {
        log::info!("timing algorithm {} of {}", index + 1, SIDES.len() + 1);
        let Compiled { program, weights } = compile(&|_| side)?;
        let mut totals = BTreeMap::<_, Duration>::new();
        for ((plan, step), time) in time_steps(&program, &Arc::new(weights), cpu, &pool)? {
            if let Some(sizes) = sizes_of(&program.plans[plan].steps[step]) {
                *totals.entry(sizes).or_default() += time;
            }
        }
        // Layers that no run reached are left to the estimate.
        for (sizes, time) in totals.into_iter().filter(|(_, time)| !time.is_zero()) {
            let best = best.entry(sizes).or_insert((time, side));
            if time < best.0.mul_f64(1.0 - LEAST_GAIN / 2.0) {
                *best = (time, side);
            }
        }
    }
    compile(&|sizes| best.get(sizes).map_or_else(|| sizes.estimate(target.kernels), |best| best.1))
}
