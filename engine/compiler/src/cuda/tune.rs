//! Times every tile of every matrix product on this machine's GPU.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use edge_boards::Cuda;
use edge_kernels_cpu::Cpu;
use edge_kernels_cuda::TILES;
use edge_plan::{Memory, Program, Result};
use edge_runtime::{Model, Pool, Weights};

const RUNS: usize = 5;

/// The best tile by plan and step.
type Tiles = BTreeMap<(usize, usize), usize>;

struct Lent(Arc<Memory>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Gives the weights back.
pub fn tune(program: &Program, weights: Memory, cuda: Cuda) -> Result<(Tiles, Memory)> {
    let (weights, mut best) = (Arc::new(weights), BTreeMap::<_, (Duration, usize)>::new());
    for (tile, (rows, columns)) in TILES.into_iter().enumerate() {
        log::info!("timing tiles of {rows}x{columns}, {} of {}", tile + 1, TILES.len());
        let mut candidate = program.clone();
        super::specialise(&mut candidate, cuda, &|_, _| Some(tile))?;
        let lent = Weights::Mapped(Box::new(Lent(Arc::clone(&weights))));
        let model = Model::new(edge_plan::verify(candidate, weights.len())?, lent, Cpu::portable())?;
        let mut session = Arc::new(model).session(&Pool::single_threaded())?;
        session.record(1, true)?;
        for (number, plan) in program.plans.iter().enumerate().flat_map(|plan| [plan; RUNS]) {
            session.set_batch(plan.batch as usize)?;
            // Inputs of zeros may well overflow a detector's capacity, after the layers have been timed.
            session
                .run()
                .or_else(|cause| if cause.kind() == edge_plan::ErrorKind::Run { Ok(()) } else { Err(cause) })?;
            for (step, &time) in session.recorded(0).unwrap_or_default().steps.iter().enumerate() {
                best.entry((number, step)).and_modify(|best| *best = (time, tile).min(*best)).or_insert((time, tile));
            }
        }
    }
    let weights = Arc::into_inner(weights).expect("the models that borrowed them are gone");
    Ok((best.into_iter().map(|(step, (_, tile))| (step, tile)).collect(), weights))
}
