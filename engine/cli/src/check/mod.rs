//! `edge-run check`.

mod board;
mod layers;
mod steps;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail, ensure};
use edge_engine::tooling::{is_compiled, read_source, rounding_limit};
use serde::Serialize;

use self::steps::{Compared, Comparison};
use crate::arguments::{Check, Device};
use crate::setup::Request;
use crate::text;

/// How many times larger than all before it an error must be, to be named as the cause of a later mismatch.
const JUMP: f64 = 8.0;
const SHOWN_STEPS: usize = 5;

pub fn check(arguments: &Check) -> Result<()> {
    let is_on_gpu = arguments.common.device == Some(Device::Cuda);
    ensure!(arguments.sm.is_none() || is_on_gpu, "--sm chooses a GPU's kernels\nhelp: add --device cuda");
    match &arguments.model {
        Some(model) => check_model(model, arguments),
        None => board::check_board(arguments),
    }
}

#[derive(Serialize)]
struct Report<'a> {
    passed: bool,
    /// The step to blame.
    first: Option<&'a Compared>,
    #[serde(flatten)]
    comparison: &'a Comparison,
}

fn check_model(path: &Path, arguments: &Check) -> Result<()> {
    ensure!(
        !is_compiled(path),
        "{path:?} is compiled, and no longer says what its steps stand for\nhelp: check the ONNX model, with the options that it was compiled with"
    );
    let request = Request::new(path, &arguments.common)?;
    let comparison = Comparison::new(&read_source(path)?, &request, arguments.sm, &rounding_limit)?;
    let first = first_to_blame(&comparison);
    let mut out = io::stdout().lock();
    if arguments.json {
        writeln!(
            out,
            "{}",
            serde_json::to_string(&Report { passed: first.is_none(), first, comparison: &comparison })?
        )?;
    } else {
        print_model(&mut out, &comparison)?;
    }
    let Some(first) = first else { return Ok(()) };
    let help = match first.precision {
        "fp16" => "keep it in float32 with --keep-fp32 NODE, or use --precision fp32",
        _ if request.sources.is_empty() => {
            "try real data with --input, and edge-run check with no model, which checks the kernels"
        }
        _ => "edge-run check with no model checks the kernels",
    };
    bail!("{first}\nhelp: {help}")
}

/// None if all is within its limit. Otherwise the first result that is not, or the jump that led up to it.
fn first_to_blame(Comparison { steps, outputs, .. }: &Comparison) -> Option<&Compared> {
    let Some(end) = steps.iter().position(|step| !step.passed) else { return outputs.iter().find(|own| !own.passed) };
    let mut largest = 0.0;
    for step in &steps[..end] {
        // Up to a third of the limit, rounding explains any jump, as where the precision falls.
        if steps[end].saturated == 0 && step.error > step.limit / 3.0 && step.error > JUMP * largest {
            return Some(step);
        }
        largest = step.error.max(largest);
    }
    Some(&steps[end])
}

fn print_model(out: &mut impl Write, Comparison { steps, outputs, .. }: &Comparison) -> Result<()> {
    let mut shown: Vec<_> = steps.iter().filter(|step| !step.passed).take(SHOWN_STEPS).collect();
    if shown.is_empty() {
        shown.extend(steps);
        shown.sort_by_key(|step| std::cmp::Reverse(step.badness()));
        shown.truncate(SHOWN_STEPS);
    }
    let failed = steps.iter().filter(|step| !step.passed).count();
    writeln!(out, "{} beside plain float32 on the CPU: {failed} past the limit", text::counted(steps.len(), "step"))?;
    writeln!(
        out,
        "{:>6}  {:19}{:10}{:>8}{:>9}{:>9}  {:10}nodes",
        "step", "kernel", "precision", "error", "worst", "limit", ""
    )?;
    for own in shown.into_iter().chain(outputs) {
        let Compared { kernel, precision, error, worst, limit, .. } = own;
        let step = own.step.map_or("output".into(), |step| step.to_string());
        let nodes = text::name(&own.nodes.join(", "));
        let verdict = own.verdict();
        writeln!(out, "{step:>6}  {kernel:19}{precision:10}{error:8.1e}{worst:9.1e}{limit:9.1e}  {verdict:10}{nodes}")?;
    }
    Ok(())
}
