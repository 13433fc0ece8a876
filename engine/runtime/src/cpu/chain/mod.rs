//! Runs several layers down an image in bands of rows, so that the tensors between them stay in a worker's cache.
//!
//! A band is only a shorter image with another pad above it, so each stage is a kernel that could run alone, and no sum
//! changes its order. With fixed sizes those kernels are built once. With counted ones, each band builds its own.

mod bands;
mod run;
mod stages;

use std::sync::OnceLock;

use edge_kernels_cpu::{Address, Cpu, Delivery, Kernel, Outcome, Workers};
use edge_vocabulary::{Refusal, require};

use super::TOO_LARGE;

use self::bands::Rows;
use self::run::{Scratch, Sweep};
use self::stages::Stages;

pub use self::bands::{Bands, Link, MOST_STAGES};
pub(super) use self::stages::Operands;

pub(super) const NAME: &str = "chain";

/// What tells a stage's kernels apart. Only the bands at the ends of an image differ much.
#[derive(Clone, Copy, PartialEq)]
struct Pass {
    stage: usize,
    input_rows: usize,
    output_rows: usize,
    /// It puts the first row's window where it is in the whole image.
    pad_above: isize,
}

impl Pass {
    /// None if the band needs no new rows of the stage.
    fn of(bands: &Bands, stage: usize, rows: &Rows) -> Option<Self> {
        let pad_above = rows.needed.start as isize - bands.links[stage].window.position(1, rows.fresh.start, 0);
        let pass = Self { stage, input_rows: rows.needed.len(), output_rows: rows.fresh.len(), pad_above };
        (pass.output_rows > 0).then_some(pass)
    }
}

/// The inputs of both kinds are the image, each stage's weights, and the last stage's residual, which may be absent.
struct Fixed {
    stages: Stages,
    bands: usize,
    scratch: Scratch,
    kernels: Vec<(Pass, Box<dyn Kernel>)>,
}

pub(super) fn keep(cpu: Cpu, operands: Operands, to: Delivery) -> Result<(), Refusal> {
    let stages = Stages::new(operands, None)?;
    let bands = Bands::new(cpu.processor().caches, &stages.input, &stages.links)?;
    let mut kernels = Vec::<(Pass, Box<dyn Kernel>)>::new();
    for (band, follows) in (0..2 * bands.count).map(|number| (number / 2, number % 2 == 1)) {
        for (stage, rows) in bands.rows(band, follows)[..stages.links.len()].iter().enumerate() {
            let Some(pass) = Pass::of(&bands, stage, rows) else { continue };
            if kernels.iter().all(|known| known.0 != pass) {
                let mut kernel = None;
                stages.build(cpu, operands, pass, Delivery::Keep(&mut kernel))?;
                kernels.push((pass, kernel.ok_or("no kernel was built")?));
            }
        }
    }
    let inner_bytes = kernels.iter().map(|(_, kernel)| kernel.scratch_bytes()).max().unwrap_or(0);
    let scratch = Scratch::new(&bands, inner_bytes);
    let bands = bands.count;
    to.send(Fixed { stages, bands, scratch, kernels });
    Ok(())
}

impl Kernel for Fixed {
    fn name(&self) -> &'static str {
        NAME
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch.bytes
    }

    unsafe fn run(&self, inputs: &[Address], output: Address, workers: &dyn Workers) -> Outcome {
        let kernel_for = &|pass: Pass, run: &mut dyn FnMut(&dyn Kernel)| {
            run(&*self.kernels.iter().find(|known| known.0 == pass).expect("`keep` met every band").1);
        };
        let sweep = Sweep { stages: &self.stages, bands: self.bands, scratch: &self.scratch, kernel_for };
        // SAFETY: `run`'s contract; `keep` built each kernel for its pass, and made room for all of them.
        unsafe { sweep.run(inputs, output, workers) };
        Ok(None)
    }
}

/// The scratch of a counted chain.
#[derive(Clone, Copy, Default)]
pub(super) struct Room {
    /// The most that a stage's kernel needs.
    pub inner_bytes: usize,
    pub bytes: usize,
}

/// `operands` are at their capacities. Smaller images have narrower rows, so as many bands of them fit too.
pub(super) fn room(cpu: Cpu, operands: Operands, inner_bytes: usize) -> Result<Room, Refusal> {
    let stages = Stages::new(operands, None)?;
    let caches = cpu.processor().caches;
    let bands = Bands::new(caches, &stages.input, &stages.links)?;
    Ok(Room { inner_bytes, bytes: Scratch::new(&bands, inner_bytes).bytes.max(inner_bytes.saturating_add(caches.l2)) })
}

/// Runs a chain whose sizes the counts give. It allocates nothing.
///
/// # Safety
/// As for `Kernel::run` with these operands, and each worker has the room.
pub(super) unsafe fn run_counted(
    cpu: Cpu,
    operands: Operands,
    counts: &[i64],
    room: Room,
    (inputs, output): (&[Address], Address),
    workers: &dyn Workers,
) -> Result<(), Refusal> {
    let stages = Stages::new(operands, Some(counts))?;
    let fits = |bands: &Bands| Scratch::new(bands, room.inner_bytes).bytes <= room.bytes;
    let is_cached = |bands: &Bands| bands.working_bytes() <= cpu.processor().caches.l2;
    let bands =
        Bands::fewest(&stages.input, &stages.links, workers.threads(), &|bands| fits(bands) && is_cached(bands))?;
    require!(fits(&bands), TOO_LARGE);
    let refusal = OnceLock::new();
    let kernel_for = &|pass: Pass, run: &mut dyn FnMut(&dyn Kernel)| {
        let run_if_it_fits = &mut |kernel: &dyn Kernel| {
            if kernel.scratch_bytes() <= room.inner_bytes { run(kernel) } else { _ = refusal.set(TOO_LARGE) }
        };
        if let Err(cause) = stages.build(cpu, operands, pass, Delivery::Lend(run_if_it_fits)) {
            let _ = refusal.set(cause);
        }
    };
    let sweep =
        Sweep { stages: &stages, bands: bands.count, scratch: &Scratch::new(&bands, room.inner_bytes), kernel_for };
    // SAFETY: the caller's contract; the buffers fit the room, and each kernel is built for its pass and fits too.
    unsafe { sweep.run(inputs, output, workers) };
    refusal.into_inner().map_or(Ok(()), Err)
}
