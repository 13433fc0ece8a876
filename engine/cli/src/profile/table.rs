//! A profile as text for a terminal.

use std::io::{self, Write};

use console::style;

use super::compare::Comparison;
use super::findings::Finding;
use super::{Change, HandOver, Profile, Trial};
use crate::text;

const SHOWN_NODES: usize = 3;

pub fn some_of(nodes: &[String]) -> String {
    let more = nodes
        .len()
        .checked_sub(SHOWN_NODES)
        .filter(|&more| more > 0)
        .map_or(String::new(), |more| format!(" and {more} more"));
    text::name(&nodes[..nodes.len().min(SHOWN_NODES)].join(", ")) + &more
}

pub fn verdict(profile: &Profile) -> String {
    format!(
        "It runs at {:.0}% of what this machine's arithmetic and memory allow for these steps.",
        100.0 * profile.share_of_limit()
    )
}

pub fn trial_text(profile: &Profile, trial: &Trial) -> String {
    let Trial { change, flags, latency_ms } = trial;
    let items = if *change == Change::BatchOfOne { profile.batch as f64 } else { 1.0 };
    let what = if *change == Change::Int8 { "INT8, from edge-run quantize" } else { flags };
    format!("{what}: {latency_ms:.2} ms, {:.2} times the speed", profile.latency_ms / items / latency_ms)
}

pub fn write(out: &mut impl Write, profile: &Profile, findings: &[Finding], top: usize) -> io::Result<()> {
    writeln!(out, "model        {}", text::name(&profile.model))?;
    writeln!(out, "machine      {}", profile.machine)?;
    writeln!(out, "running on   {}", profile.running_on)?;
    writeln!(
        out,
        "latency      {:.2} ms; its {} add up to {:.2}",
        profile.latency_ms,
        text::counted(profile.steps.len(), "step"),
        profile.steps_ms()
    )?;
    for peak in &profile.peaks {
        writeln!(
            out,
            "peak         {} {}: {:.0} GFLOP/s, {:.1} GB/s",
            peak.device, peak.precision, peak.gflops, peak.gbytes_per_second
        )?;
    }

    // On a GPU, bytes decide most steps.
    let is_on_gpu = profile.device == "cuda";
    let more = if is_on_gpu { "      MB of limit" } else { "" };
    let heading =
        format!("       ms share GFLOP/s   GB/s{more}  limit       kernel           type  device  shapes and nodes");
    writeln!(out, "\n{}", style(heading).bold())?;
    for step in profile.costliest().into_iter().take(top) {
        write!(
            out,
            "{:9.3} {:4.0}% {:7.1} {:6.1}",
            step.time_ms,
            100.0 * step.share,
            step.gflops,
            step.gbytes_per_second
        )?;
        if is_on_gpu {
            write!(out, " {:7.2} {:7.0}%", step.bytes as f64 / 1e6, 100.0 * step.roofline_ms / step.time_ms)?;
        }
        write!(out, "  {:11} {:16} {:5} {:7} ", step.limit, step.kernel, step.precision, step.device)?;
        writeln!(out, "{} > {}  {}", text::shape(&step.input_shape), text::shape(&step.shape), some_of(&step.nodes))?;
    }
    writeln!(out, "\n{}", style("       ms share   steps  kind").bold())?;
    for (class, count, time) in profile.totals() {
        writeln!(out, "{time:9.3} {:4.0}% {count:7}  {class}", 100.0 * time / profile.steps_ms())?;
    }
    let hand_overs = profile.hand_overs();
    if !hand_overs.is_empty() {
        writeln!(out, "\n{}", style("       ms   steps  handed to the CPU at").bold())?;
    }
    for HandOver { nodes, cause, steps, time_ms, .. } in hand_overs {
        writeln!(out, "{time_ms:9.3} {steps:7}  {}, because {}", some_of(nodes), text::name(cause))?;
    }

    for finding in findings {
        writeln!(out, "\n{}", style(format!("Finding: {}", finding.title)).yellow().bold())?;
        writeln!(out, "  {}", text::name(&finding.evidence))?;
        if !finding.nodes.is_empty() {
            writeln!(out, "  Where: {}", some_of(&finding.nodes))?;
        }
        writeln!(out, "  {}\n  Try: {}", finding.advice, text::name(&finding.command))?;
    }
    writeln!(out, "\n{}{}", if findings.is_empty() { "Nothing is wrong with it. " } else { "" }, verdict(profile))?;
    profile.trials.iter().try_for_each(|trial| writeln!(out, "Measured with {}", trial_text(profile, trial)))
}

pub fn write_comparison(out: &mut impl Write, comparison: &Comparison, top: usize) -> io::Result<()> {
    let title = format!("Beside {}, which takes {:.2} ms", text::name(&comparison.other), comparison.other_latency_ms);
    writeln!(out, "\n{}", style(title).bold())?;
    if comparison.differences.is_empty() {
        writeln!(out, "  They have the same steps, with like weights and times.")?;
    }
    for difference in &comparison.differences {
        writeln!(out, "  {}\n    Where: {}", difference.text, some_of(&difference.nodes))?;
    }
    writeln!(out, "\n{}", style("       ms  other ms   weights     other  node").bold())?;
    let mut layers: Vec<_> = comparison.layers.iter().collect();
    layers.sort_by(|a, b| b.gap_ms().total_cmp(&a.gap_ms()));
    for pair in layers.into_iter().take(top) {
        let [time, other_time] = pair.time_ms.map(|time| time.map_or("-".into(), |time| format!("{time:.3}")));
        let [size, other_size] =
            pair.weight_magnitude.map(|size| size.map_or("-".into(), |size| format!("{size:.0e}")));
        let node = text::name(pair.nodes.iter().flatten().next().map_or("", String::as_str));
        writeln!(out, "{time:>9} {other_time:>9} {size:>9} {other_size:>9}  {node}")?;
    }
    Ok(())
}
