//! Runs a model beside its plain twin, and compares what each step and output gives.

use std::collections::{HashMap, HashSet};
use std::fmt;

use anyhow::Result;
use edge_engine::tooling::{DType, Difference, Probed, Probing, Source, plan_position, step_infos};
use edge_engine::{ElementType, Session, StepInfo};
use serde::Serialize;

use crate::setup::Request;

/// Of one step's result. Both runs keep all of them, so a larger one is sampled.
const MOST_ELEMENTS: usize = 1 << 20;

/// A step's result, or one of the model's outputs.
#[derive(Clone, Serialize)]
pub struct Compared {
    /// As `inspect` numbers it. None for an output, whose name stands in `nodes`.
    pub step: Option<usize>,
    pub nodes: Vec<String>,
    pub kernel: &'static str,
    pub precision: &'static str,
    pub device: &'static str,
    pub error: f64,
    pub worst: f64,
    pub saturated: usize,
    pub limit: f64,
    pub passed: bool,
}

impl Compared {
    fn output(name: &str, difference: Difference, limit: f64) -> Self {
        let Difference { error, worst, saturated } = difference;
        let passed = difference.is_within(limit);
        let nodes = vec![name.into()];
        Self { step: None, nodes, kernel: "", precision: "", device: "", error, worst, saturated, limit, passed }
    }

    fn step(number: usize, info: &StepInfo, difference: Difference, limit: f64) -> Self {
        let &StepInfo { kernel, precision, device, .. } = info;
        Self {
            step: Some(number),
            nodes: info.nodes.clone(),
            kernel,
            precision,
            device,
            ..Self::output("", difference, limit)
        }
    }

    /// Orders results, from the best.
    pub fn badness(&self) -> (bool, u64) {
        (!self.passed, (self.error / self.limit).to_bits())
    }

    pub fn verdict(&self) -> &'static str {
        match self {
            Self { passed: true, .. } => "ok",
            Self { saturated: 0, .. } => "DIFFERS",
            _ => "SATURATES",
        }
    }
}

impl fmt::Display for Compared {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { nodes, kernel, precision, error, worst, saturated, limit, .. } = self;
        match self.step {
            Some(step) => write!(formatter, "step {step} ({kernel}, {precision}), for {nodes:?},")?,
            None => write!(formatter, "output {:?}", nodes.concat())?,
        }
        match saturated {
            0 => write!(
                formatter,
                " is where the error grows: to {error:.1e}, and {worst:.1e} at worst, against a limit of {limit:.1e}"
            ),
            _ => write!(formatter, " saturates: {saturated} of its values are too large for float16"),
        }
    }
}

#[derive(Serialize)]
pub struct Comparison {
    pub steps: Vec<Compared>,
    pub outputs: Vec<Compared>,
    /// The steps whose results show only in what follows them, such as changes of layout and searches.
    #[serde(skip)]
    pub unseen: Vec<StepInfo>,
}

/// The session, and which of the plans it ran.
fn run(probed: &Probed, request: &Request) -> Result<(Session, usize)> {
    let mut session = probed.model.untouched_session(&request.pool()?)?;
    request.fill(&mut session)?;
    session.run()?;
    let plan = plan_position(&probed.model, session.batch());
    Ok((session, plan))
}

impl Comparison {
    /// `limit(steps)` is the error that is allowed after those steps.
    pub fn new(
        source: &Source,
        request: &Request,
        sm: Option<u32>,
        limit: &dyn Fn(&[StepInfo]) -> f64,
    ) -> Result<Self> {
        let options = sm.map_or_else(|| request.options.clone(), |sm| request.options.clone().gpu_architecture(sm));
        let own = Probed::new(source, &options, Probing { most_elements: MOST_ELEMENTS, nodes: None })?;
        let (session, plan) = run(&own, request)?;
        let nodes = Some(own.probes[plan].iter().map(|probe| probe.node).collect());
        let plain = Probed::plain(source, &options, Probing { most_elements: MOST_ELEMENTS, nodes })?;
        let (plain_session, _) = run(&plain, request)?;

        let mut ports = own.model.outputs();
        ports.pop();
        let found = session.output(ports.len())?.as_slice::<f32>()?;
        let expected = plain_session.output(ports.len())?.as_slice::<f32>()?;
        let places: HashMap<_, _> = plain.probes[plan].iter().map(|probe| (probe.node, &probe.elements)).collect();
        let infos = step_infos(&session);
        let mut steps = Vec::new();
        for (copies_before, probe) in own.probes[plan].iter().enumerate() {
            let Some(&place) = places.get(&probe.node) else { continue };
            let difference = Difference::between(&found[probe.elements.clone()], &expected[place.clone()], probe.dtype);
            let step = probe.copy - 1;
            steps.push(Compared::step(step - copies_before, &infos[step], difference, limit(&infos[..=step])));
        }

        let mut outputs = Vec::new();
        for (position, port) in ports.iter().enumerate() {
            let found = session.output(position)?;
            let expected = plain_session.output(position)?;
            let dtype =
                if matches!(port.element_type, ElementType::U8 | ElementType::I8) { DType::U8 } else { DType::F32 };
            let difference = if found.shape() == expected.shape() {
                Difference::between(&found.to_numbers(), &expected.to_numbers(), dtype)
            } else {
                Difference { error: f64::INFINITY, worst: f64::INFINITY, saturated: 0 }
            };
            outputs.push(Compared::output(&port.name, difference, limit(&infos)));
        }
        let seen: HashSet<_> = own.probes[plan].iter().flat_map(|probe| [probe.copy - 1, probe.copy]).collect();
        let unseen =
            infos.into_iter().enumerate().filter(|(step, _)| !seen.contains(step)).map(|(_, info)| info).collect();
        Ok(Self { steps, outputs, unseen })
    }
}
