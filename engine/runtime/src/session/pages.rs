//! Brings a session's memory and its model's weights in before the first frame.

use std::sync::Arc;

use edge_plan::{Result, inline_error};

use super::Session;
use crate::system;

/// No board has smaller pages.
const PAGE: usize = 4096;

impl Session {
    fn own_memory(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let banks = self.banks.iter_mut().filter(|bank| bank.settle().is_ok());
        let areas = banks.flat_map(|bank| {
            [&mut bank.arena].into_iter().chain(&mut bank.inputs).chain(&mut bank.outputs).chain(&mut bank.states)
        });
        areas.map(|area| &mut **area).chain([&mut *self.scratch]).chain(self.workspace.areas())
    }

    /// What making a session does last. For `edge-run`; not stable.
    #[doc(hidden)]
    pub fn touch_own_memory(&mut self) {
        let touch = |byte: &mut u8| {
            // SAFETY: a reference is valid for writes. The write is volatile so that it is not optimised away.
            unsafe { std::ptr::write_volatile(byte, *byte) }
        };
        for region in self.own_memory() {
            region.iter_mut().step_by(PAGE).for_each(touch);
            // A region that does not start on a page may end just inside another.
            region.last_mut().map(touch);
        }
    }

    /// Reads the weights, and checks them if that is still to do, so that the first frame waits for neither.
    /// If they are damaged, every run fails and says so.
    pub fn touch_memory(&mut self) {
        let _reported_by_runs = self.try_touch_memory();
    }

    /// As [`Self::touch_memory`], with its error. For the C library; not stable.
    #[doc(hidden)]
    pub fn try_touch_memory(&mut self) -> Result<()> {
        self.touch_own_memory();
        let weights = self.model.weights.checked()?;
        if !self.model.is_for_gpu() {
            std::hint::black_box(weights.iter().step_by(PAGE).fold(0, |sum, byte| sum ^ byte));
        }
        Ok(())
    }

    /// As [`Self::touch_memory`], and keeps the weights' pages and the session's from being evicted until they are
    /// freed. Fails if the weights are damaged or, naming the limit, if the system denies it.
    pub fn lock_memory(&mut self) -> Result<()> {
        let model = Arc::clone(&self.model);
        let weights = model.weights.checked()?;
        let own = self.own_memory().map(|region| &*region).chain([&*model.repacked]);
        let locked = own.into_iter().try_for_each(|region| system::lock(region)).and_then(|()| {
            if model.is_for_gpu() {
                crate::model::read_by_cpu(model.program()).try_for_each(|range| system::lock(&weights[range]))
            } else {
                model.weights.lock()
            }
        });
        locked.map_err(|cause| {
            let need = model.memory_need(self.pool.threads());
            let bytes = need.arena_bytes + need.scratch_bytes + need.weights_mapped_bytes + need.weights_copied_bytes;
            inline_error!(
                System,
                "cannot lock {} MiB of memory: {}\nhelp: raise RLIMIT_MEMLOCK (ulimit -l, or LimitMEMLOCK in systemd) or grant CAP_IPC_LOCK",
                bytes.div_ceil(1 << 20) + 1,
                cause.kind()
            )
        })
    }
}
