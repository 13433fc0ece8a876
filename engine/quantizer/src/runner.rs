//! Compiles variants of the model, and runs them on the samples.

use std::collections::BTreeMap;
use std::sync::Arc;

use edge_boards::Target;
use edge_compiler::onnx::{Source, proto};
use edge_compiler::{Compiled, Options, ShapeSpec};
use edge_kernels_cpu::Cpu;
use edge_plan::Result;
use edge_runtime::{Model, Pool, Session};

use super::Host;

pub(super) struct Runner<'a> {
    options: Options,
    cpu: Cpu,
    pool: &'a Pool,
    pub host: &'a dyn Host,
}

/// One form of the model. It is compiled again whenever a sample has other shapes than the one before it.
pub(super) struct Variant<'a> {
    runner: &'a Runner<'a>,
    source: Source,
    options: Options,
    session: Option<Session>,
}

impl Variant<'_> {
    /// A session whose inputs hold the sample, and whether it has yet to run for the first time.
    pub fn filled(&mut self, sample: usize) -> Result<(&mut Session, bool)> {
        let Runner { cpu, pool, host, .. } = *self.runner;
        let shapes = self.runner.shapes(sample);
        let is_new = self.session.is_none() || shapes != self.options.shapes;
        if is_new {
            self.session = None;
            self.options.shapes = shapes;
        }
        let session = match &mut self.session {
            Some(session) => session,
            none => {
                let Compiled { program, weights, .. } =
                    edge_compiler::compile(&self.source, &self.options, Target::cpu(cpu.set()))?;
                let model = Model::new(edge_plan::verify(program, weights.len())?, weights.into(), cpu)?;
                none.insert(Arc::new(model).untouched_session(pool)?)
            }
        };
        host.fill(sample, session)?;
        Ok((session, is_new))
    }

    pub fn run(&mut self, sample: usize) -> Result<&Session> {
        let (session, _) = self.filled(sample)?;
        session.run()?;
        Ok(session)
    }
}

impl<'a> Runner<'a> {
    pub fn new(options: &Options, pool: &'a Pool, host: &'a dyn Host) -> Result<Self> {
        let Options { shapes, dimensions, capacities, .. } = options.clone();
        let options = Options { shapes, dimensions, capacities, ..Options::default() };
        Ok(Self { options, cpu: edge_runtime::detect_cpu(None)?, pool, host })
    }

    fn shapes(&self, sample: usize) -> BTreeMap<String, ShapeSpec> {
        self.options.shapes.clone().into_iter().chain(self.host.own_shapes(sample)).collect()
    }

    pub fn samples_differ_in_shape(&self) -> bool {
        (1..self.host.samples()).any(|sample| self.shapes(sample) != self.shapes(0))
    }

    pub fn whole(&'a self, source: &Source) -> Variant<'a> {
        Variant { runner: self, source: source.clone(), options: self.options.clone(), session: None }
    }

    /// A variant whose outputs are these tensors. It is quick to compile.
    pub fn probe(&'a self, mut source: Source, tensors: &[&str]) -> Variant<'a> {
        source.graph.output =
            tensors.iter().map(|&name| proto::ValueInfo { name: name.into(), r#type: None }).collect();
        super::rewrite::prune(&mut source.graph);
        let options = Options { prefer_size: true, is_partial: true, ..self.options.clone() };
        Variant { runner: self, source, options, session: None }
    }

    /// At most so many of the samples, evenly spread.
    pub fn some_samples(&self, most: usize) -> Vec<usize> {
        let all = self.host.samples();
        let count = most.min(self.host.samples());
        (0..count).map(|index| index * all / count).collect()
    }
}
