//! Compiles variants of the model, and runs them on the samples.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use edge_boards::Target;
use edge_compiler::onnx::{Source, proto};
use edge_compiler::{Compiled, Options, ShapeSpec};
use edge_kernels_cpu::Cpu;
use edge_plan::{Operand, Result};
use edge_runtime::{Model, Pool, Session};

use super::Host;
use super::layers::Network;

/// The most elements that one session shows. A larger model is looked at in parts.
const WATCHED_ELEMENTS: usize = 64 << 20;

pub(super) struct Runner<'a> {
    options: Options,
    cpu: Cpu,
    pool: &'a Pool,
    pub host: &'a dyn Host,
}

/// One form of the model. It is compiled again whenever a sample has other shapes than the one before it.
pub(super) struct Variant<'a> {
    runner: &'a Runner<'a>,
    pub source: Source,
    /// As it was last compiled.
    pub outputs: Vec<Operand>,
    options: Options,
    session: Option<Session>,
}

impl Variant<'_> {
    pub fn run(&mut self, sample: usize) -> Result<&mut Session> {
        let Runner { cpu, pool, host, .. } = *self.runner;
        let shapes = self.runner.shapes(sample);
        if shapes != self.options.shapes {
            self.session = None;
            self.options.shapes = shapes;
        }
        let session = match &mut self.session {
            Some(session) => session,
            none => {
                let Compiled { program, weights, .. } =
                    edge_compiler::compile(&self.source, &self.options, Target::cpu(cpu.set()))?;
                self.outputs.clone_from(&program.plans[0].outputs);
                let model = Model::new(edge_plan::verify(program, weights.len())?, weights.into(), cpu)?;
                none.insert(Arc::new(model).untouched_session(pool)?)
            }
        };
        host.fill(sample, session)?;
        session.run()?;
        Ok(session)
    }

    /// The median of some runs.
    pub fn milliseconds(&mut self, sample: usize) -> Result<f64> {
        let session = self.run(sample)?;
        let mut times = Vec::new();
        while times.len() < 25 && times.iter().sum::<f64>() < 1e3 {
            let start = Instant::now();
            session.run()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        times.sort_by(f64::total_cmp);
        Ok(times[(times.len() - 1) / 2])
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
        Variant {
            runner: self,
            source: source.clone(),
            outputs: Vec::new(),
            options: self.options.clone(),
            session: None,
        }
    }

    /// A variant whose outputs are these tensors. It is quick to compile.
    pub fn probe(&'a self, mut source: Source, tensors: &[&str]) -> Variant<'a> {
        source.graph.output =
            tensors.iter().map(|&name| proto::ValueInfo { name: name.into(), r#type: None }).collect();
        super::rewrite::prune(&mut source.graph);
        let options = Options { prefer_size: true, is_partial: true, ..self.options.clone() };
        Variant { runner: self, source, outputs: Vec::new(), options, session: None }
    }

    /// Calls `look(tensor, shape, values)` for each of the tensors in each of the samples, which come in order.
    pub fn watch(
        &self,
        source: &Source,
        network: &Network,
        (stage, samples): (&'static str, &[usize]),
        tensors: &[&str],
        mut look: impl FnMut(usize, &[usize], &[f32]),
    ) -> Result<()> {
        let mut parts = vec![0];
        let mut elements = 0;
        for (index, &name) in tensors.iter().enumerate() {
            elements += network.shapes[name].iter().product::<usize>();
            if elements > WATCHED_ELEMENTS || index + 1 == tensors.len() {
                parts.push(index + 1);
                elements = 0;
            }
        }
        for (part, bounds) in parts.windows(2).enumerate() {
            let mut probe = self.probe(source.clone(), &tensors[bounds[0]..bounds[1]]);
            for (done, &sample) in samples.iter().enumerate() {
                let session = probe.run(sample)?;
                for index in bounds[0]..bounds[1] {
                    let output = session.output(index - bounds[0])?;
                    look(index, output.shape(), output.as_slice()?);
                }
                self.host.progress(stage, part * samples.len() + done + 1, (parts.len() - 1) * samples.len());
            }
        }
        Ok(())
    }

    /// As `watch`, for each layer's input.
    pub fn watch_layers(
        &self,
        source: &Source,
        network: &Network,
        stage: (&'static str, &[usize]),
        look: impl FnMut(usize, &[usize], &[f32]),
    ) -> Result<()> {
        self.watch(source, network, stage, &Vec::from_iter(network.layers.iter().map(|layer| &*layer.input)), look)
    }
}
