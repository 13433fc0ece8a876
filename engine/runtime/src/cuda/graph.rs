//! Graphs of kernels, which the driver takes in one call.

use std::ffi::c_void;
use std::ptr::{from_ref, null, null_mut};

use edge_kernels_cuda::Arguments;
use edge_plan::{Launch, Result};

use super::Kernels;
use super::driver::{Driver, EdgeKind, Handle, KernelNode};

/// The later kernel starts while the earlier one runs, and waits for it by itself.
const OVERLAPPING: EdgeKind = EdgeKind { from_port: 1, to_port: 0, kind: 1, reserved: [0; 5] };

/// A kernel in a [`Draft`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Node(Handle);

/// A graph that is being built.
pub(crate) struct Draft {
    driver: &'static Driver,
    handle: Handle,
}

pub(crate) struct Graph {
    driver: &'static Driver,
    pub(super) instance: Handle,
}

impl Draft {
    pub fn new() -> Result<Self> {
        let driver = Driver::get()?;
        let mut handle = Handle::NULL;
        // SAFETY: it only writes the handle.
        driver.with(|call| unsafe { (call.create_graph)(&raw mut handle, 0) }).check("build a graph")?;
        Ok(Self { driver, handle })
    }

    /// Adds a step's launches, which run in turn once all of `earlier` have ended. `earlier` becomes the last of them.
    pub fn add(
        &self,
        kernels: &Kernels,
        launches: &[Launch],
        arguments: Arguments,
        earlier: &mut Vec<Node>,
    ) -> Result<()> {
        for launch in launches {
            for (first_block, blocks) in launch.parts() {
                let arguments = Arguments { first_block, ..arguments };
                let list = [from_ref(&arguments).cast::<c_void>()];
                let kernel = KernelNode {
                    kernel: kernels.entry(launch),
                    grid: [blocks, 1, 1],
                    block: [launch.threads, 1, 1],
                    shared_bytes: 0,
                    arguments: list.as_ptr(),
                    extra: null(),
                };
                let node = self.add_kernel(&kernel, launch.starts_early, earlier)?;
                earlier.clear();
                earlier.push(node);
            }
        }
        Ok(())
    }

    fn add_kernel(&self, kernel: &KernelNode, starts_early: bool, earlier: &[Node]) -> Result<Node> {
        let mut node = Handle::NULL;
        // SAFETY: the nodes are this graph's, and the driver copies the arguments. Nothing runs yet.
        self.driver.with(|call| unsafe {
            let add_edges = call.add_edges.filter(|_| starts_early);
            let ordinary = if add_edges.is_some() { 0 } else { earlier.len() };
            (call.add_kernel)(&raw mut node, self.handle, earlier.as_ptr().cast(), ordinary, kernel)
                .check("build a graph")?;
            if let Some(add_edges) = add_edges {
                for Node(from) in earlier {
                    add_edges(self.handle, from, &raw const node, &OVERLAPPING, 1).check("build a graph")?;
                }
            }
            Ok(Node(node))
        })
    }

    pub fn finish(self) -> Result<Graph> {
        let mut instance = Handle::NULL;
        self.driver
            // SAFETY: the graph is valid, and only the handle is written.
            .with(|call| unsafe { (call.instantiate)(&raw mut instance, self.handle, null_mut(), null_mut(), 0) })
            .check("build a graph")?;
        Ok(Graph { driver: self.driver, instance })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // SAFETY: the graph is valid, and an instance owes nothing to it.
        let _ = self.driver.with(|call| unsafe { (call.destroy_graph)(self.handle) });
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is valid; the driver lets a launch in flight finish.
        let _ = self.driver.with(|call| unsafe { (call.destroy_instance)(self.instance) });
    }
}
