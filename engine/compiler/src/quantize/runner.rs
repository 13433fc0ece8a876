//! Compiles variants of the model, and runs them on the samples.

use std::sync::Arc;

use edge_boards::Target;
use edge_kernels_cpu::Cpu;
use edge_plan::Result;
use edge_runtime::{Model, Pool, Session, Weights};

use super::Host;
use crate::onnx::{Source, proto};
use crate::{Compiled, Options};

pub(super) struct Runner<'a> {
    options: Options,
    cpu: Cpu,
    pool: &'a Pool,
    pub host: &'a dyn Host,
}

impl<'a> Runner<'a> {
    pub fn new(options: &Options, pool: &'a Pool, host: &'a dyn Host) -> Result<Self> {
        let options =
            Options { shapes: options.shapes.clone(), capacities: options.capacities.clone(), ..Options::default() };
        Ok(Self { options, cpu: edge_runtime::detect_cpu(None)?, pool, host })
    }

    fn session_with(&self, source: &Source, options: &Options) -> Result<Session> {
        let Compiled { program, weights } = crate::compile(source, options, Target::cpu(self.cpu.set()))?;
        Arc::new(Model::new(edge_plan::verify(program, weights.len())?, Weights::Copied(weights), self.cpu)?)
            .session(self.pool)
    }

    pub fn session(&self, source: &Source) -> Result<Session> {
        self.session_with(source, &self.options)
    }

    /// A session whose outputs are these tensors. It is quick to make.
    pub fn probe(&self, mut source: Source, tensors: &[&str]) -> Result<Session> {
        source.graph.output =
            tensors.iter().map(|&name| proto::ValueInfo { name: name.into(), r#type: None }).collect();
        super::rewrite::prune(&mut source.graph);
        let capacities = self
            .options
            .capacities
            .clone()
            .into_iter()
            .filter(|(name, _)| source.graph.node.iter().any(|node| node.label() == name));
        self.session_with(
            &source,
            &Options { prefer_size: true, capacities: capacities.collect(), ..self.options.clone() },
        )
    }

    pub fn run(&self, session: &mut Session, sample: usize) -> Result<()> {
        self.host.fill(sample, session)?;
        session.run()
    }

    /// At most so many of the samples, evenly spread.
    pub fn some_samples(&self, most: usize) -> Vec<usize> {
        let (all, count) = (self.host.samples(), most.min(self.host.samples()));
        (0..count).map(|index| index * all / count).collect()
    }
}
