//! Says in plain words what makes a model slow.

use edge_engine::tooling::FilterDetails;
use serde::Serialize;

use super::{Change, Profile, Step};
use crate::text::counted;

/// Healthy layers have a few tiny weights.
pub const TINY_SHARE: f32 = 0.1;
/// A step is far from its roofline if it takes this many times as long.
const FAR: f64 = 8.0;

#[derive(Serialize)]
pub struct Finding {
    pub title: &'static str,
    pub evidence: String,
    pub advice: &'static str,
    pub command: String,
    /// The layers that it concerns, the costliest first.
    pub nodes: Vec<String>,
    /// How much of the time it concerns.
    pub share: f64,
}

fn share(steps: &[&Step]) -> f64 {
    steps.iter().map(|step| step.share).sum()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// As a shell takes it.
fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

impl Finding {
    fn new(title: &'static str, steps: &[&Step], evidence: String, advice: &'static str, command: String) -> Self {
        let mut steps = steps.to_vec();
        steps.sort_by(|a, b| b.time_ms.total_cmp(&a.time_ms));
        let mut nodes: Vec<String> = Vec::new();
        for name in steps.iter().map(|step| step.name()) {
            if !nodes.iter().any(|known| known == name) {
                nodes.push(name.into());
            }
        }
        Self { title, evidence, advice, command, nodes, share: share(&steps) }
    }

    fn of_all(
        title: &'static str,
        share: f64,
        evidence: String,
        advice: &'static str,
        command: impl Into<String>,
    ) -> Self {
        Self { share, ..Self::new(title, &[], evidence, advice, command.into()) }
    }
}

impl Profile {
    fn command(&self, verb: &str, flags: &str) -> String {
        let needs_device = self.device == "cuda" && verb != "quantize" && !flags.contains("--device");
        let device = if needs_device { " --device cuda" } else { "" };
        format!("edge-run {verb} {}{device} {flags}", quoted(&self.model)).trim_end().into()
    }

    fn steps_where(&self, holds: impl Fn(&Step) -> bool) -> Vec<&Step> {
        self.steps.iter().filter(|step| holds(step)).collect()
    }

    /// The CPU's layers of some shape that take `slowness` times their roofline, if together they matter.
    fn slow_layers(&self, slowness: f64, has_shape: impl Fn(FilterDetails) -> bool) -> Option<Vec<&Step>> {
        let steps = self.steps_where(|step| {
            step.device == "cpu"
                && step.filter.is_some_and(&has_shape)
                && step.roofline_ms > 0.0
                && step.time_ms >= slowness * step.roofline_ms
        });
        (share(&steps) >= 0.1 && share(&steps) * self.steps_ms() >= 0.2).then_some(steps)
    }

    fn trial(&self, change: Change) -> Option<f64> {
        self.trials.iter().find(|trial| trial.change == change).map(|trial| trial.latency_ms)
    }

    fn last_layer(&self) -> Option<usize> {
        self.steps.iter().rposition(|step| step.multiply_adds > 0)
    }
}

fn tiny_weights(profile: &Profile) -> Option<Finding> {
    let steps = profile.steps_where(|step| step.tiny_weights > TINY_SHARE);
    let most = steps.iter().map(|step| step.tiny_weights).reduce(f32::max)?;
    let evidence = format!(
        "In {}, over 10% and up to {} of the weights are not zero and yet below 1e-19. Their products are subnormal.",
        counted(steps.len(), "layer"),
        percent(most.into())
    );
    let advice = "Here such products are flushed to zero, so they cost no time; in other engines they can cost many times the normal. \
                  Training has probably let those channels die: prune them, or set their weights to zero.";
    Some(Finding::new("tiny weights", &steps, evidence, advice, profile.command("profile", "--compare HEALTHY.onnx")))
}

fn dominant_layers(profile: &Profile) -> Option<Finding> {
    let mut steps = profile.costliest();
    let layers = profile.steps_where(|step| step.multiply_adds > 0).len();
    steps.retain(|step| step.multiply_adds > 0);
    steps.truncate(layers / 10);
    let count = (1..=steps.len()).find(|&count| share(&steps[..count]) >= 0.45)?;
    let of_class = |class: &str| steps[..count].iter().copied().filter(|step| step.class == class).collect::<Vec<_>>();
    let class = steps[..count]
        .iter()
        .map(|step| step.class)
        .max_by(|a, b| share(&of_class(a)).total_cmp(&share(&of_class(b))))?;
    let evidence = format!(
        "{count} of the {layers} layers take {} of the time, and {} of those are {class}s. All {class}s together take {}.",
        percent(share(&steps[..count])),
        of_class(class).len(),
        percent(share(&profile.steps_where(|step| step.class == class)))
    );
    let advice = "Their size sets the speed: give them fewer channels or a smaller input, or run them in fewer bits.";
    let command = if profile.is_compiled || profile.precision == "int8" {
        profile.command("inspect", "")
    } else {
        profile.command("quantize", "--calibration PHOTOS -o int8.onnx")
    };
    Some(Finding::new("a few layers dominate", &steps[..count], evidence, advice, command))
}

fn far_from_roofline(profile: &Profile) -> Option<Finding> {
    let steps = profile.steps_where(|step| {
        step.roofline_ms > 0.0 && step.share >= 0.1 && step.time_ms >= 0.2 && step.time_ms >= FAR * step.roofline_ms
    });
    let worst = steps.iter().max_by(|a, b| a.time_ms.total_cmp(&b.time_ms))?;
    let evidence = format!(
        "{:?}, on the kernel {}, takes {:.2} ms where this machine's {} would allow {:.2}.",
        worst.name(),
        worst.kernel,
        worst.time_ms,
        worst.limit,
        worst.roofline_ms
    );
    let advice =
        "Its shape or function suits the kernels badly. Channels in multiples of 16, and cheaper functions, run best.";
    Some(Finding::new("a step is far below its roofline", &steps, evidence, advice, profile.command("inspect", "")))
}

fn few_outputs(profile: &Profile) -> Option<Finding> {
    let steps = profile.slow_layers(2.0, |filter| filter.groups == 1 && filter.group_outputs <= 4)?;
    let evidence = format!(
        "{} with at most four output channels take {} of the time. Most of each vector is empty.",
        counted(steps.len(), "step"),
        percent(share(&steps))
    );
    let advice = "Give such a head fewer input channels, or run it on a smaller image and resize its result.";
    Some(Finding::new("layers have few output channels", &steps, evidence, advice, profile.command("inspect", "")))
}

fn small_groups(profile: &Profile) -> Option<Finding> {
    let steps = profile.slow_layers(1.5, |filter| filter.groups > 1 && (2..=16).contains(&filter.group_outputs))?;
    let evidence = format!(
        "{} with groups of at most 16 channels take {} of the time. Each value that they load meets few weights.",
        counted(steps.len(), "layer"),
        percent(share(&steps))
    );
    let advice = "Groups of 32 channels or more do the same arithmetic sooner.";
    Some(Finding::new("layers have small groups", &steps, evidence, advice, profile.command("inspect", "")))
}

fn wide_dilation(profile: &Profile) -> Option<Finding> {
    let steps = profile.slow_layers(0.0, |filter| filter.padded_share >= 0.5)?;
    let evidence = format!(
        "In {}, which take {} of the time, most taps of the dilated window fall in the padding.",
        counted(steps.len(), "layer"),
        percent(share(&steps))
    );
    let advice = "Only some of those taps can be skipped. The dilation was probably chosen for a larger input: scale it down too.";
    Some(Finding::new("a dilation is wide for its input", &steps, evidence, advice, profile.command("inspect", "")))
}

fn post_processing(profile: &Profile) -> Option<Finding> {
    let steps: Vec<_> = profile.steps[profile.last_layer()? + 1..].iter().collect();
    let evidence = format!(
        "The {} after the last layer take {} of the time.",
        counted(steps.len(), "step"),
        percent(share(&steps))
    );
    let advice =
        "Raise the score threshold, or bound the candidates with --capacity; inspect lists the nodes that have one.";
    let matters = share(&steps) >= 0.4 && share(&steps) * profile.steps_ms() >= 0.2;
    matters.then(|| Finding::new("post-processing dominates", &steps, evidence, advice, profile.command("inspect", "")))
}

fn off_the_gpu(profile: &Profile) -> Option<Finding> {
    let steps = profile.steps_where(|step| step.device != profile.device);
    let worst = steps.iter().max_by(|a, b| a.time_ms.total_cmp(&b.time_ms)).filter(|_| share(&steps) >= 0.15)?;
    let reason = worst.reason.as_deref().unwrap_or("it has no kernel there");
    let evidence = format!(
        "{} on the CPU take {} of the time. The costliest is there because {reason}.",
        counted(steps.len(), "step"),
        percent(share(&steps))
    );
    let advice = "Each hand-over is listed with its cause. A search stays on the GPU if all that follows it does, at its own count.";
    Some(Finding::new("steps are off the GPU", &steps, evidence, advice, profile.command("inspect", "--device cuda")))
}

fn leaving_int8(profile: &Profile) -> Option<Finding> {
    let body = &profile.steps[..=profile.last_layer().filter(|_| profile.precision == "int8")?];
    let exits = body.windows(2).filter(|pair| pair[0].precision == "int8" && pair[1].precision != "int8").count();
    let steps: Vec<_> = body.iter().filter(|step| step.precision != "int8").collect();
    let evidence = format!(
        "It leaves 8 bits {exits} times, and the steps in floating point take {} of the time.",
        percent(share(&steps))
    );
    let advice = "Quantize the float model again with a wider limit, or see in inspect why each step is float.";
    let command = "edge-run quantize FLOAT.onnx --calibration PHOTOS -o int8.onnx --max-error 25".into();
    (exits >= 4 && share(&steps) >= 0.25)
        .then(|| Finding::new("the INT8 model keeps leaving 8 bits", &steps, evidence, advice, command))
}

fn useless_batch(profile: &Profile) -> Option<Finding> {
    let alone = profile.trial(Change::BatchOfOne)?;
    let each = profile.latency_ms / profile.batch as f64;
    let evidence = format!("In a batch of {}, each item takes {each:.2} ms; alone it takes {alone:.2}.", profile.batch);
    let advice = "Run the items one at a time: the first result comes sooner, in less memory.";
    (each > 0.95 * alone).then(|| {
        Finding::of_all(
            "the batch gains nothing",
            (1.0 - alone / each).max(0.0),
            evidence,
            advice,
            profile.command("bench", "--shape NAME=1x..."),
        )
    })
}

fn useless_threads(profile: &Profile) -> Option<Finding> {
    let alone = profile.trial(Change::OneThread).filter(|&alone| alone < 1.1 * profile.latency_ms)?;
    let evidence = format!(
        "On {} it takes {:.2} ms, and on one {alone:.2}.",
        counted(profile.threads, "thread"),
        profile.latency_ms
    );
    let advice = "The steps are too small to share, or other programs have the cores. One thread saves power.";
    Some(Finding::of_all(
        "threads do not help",
        (1.0 - alone / profile.latency_ms).max(0.0),
        evidence,
        advice,
        profile.command("bench", "--threads 1"),
    ))
}

fn busy_cores(profile: &Profile) -> Option<Finding> {
    let lost = profile.lost_share;
    let evidence = format!("For {} of the time, a thread was ready to run and had no core.", percent(lost));
    let advice = "Stop the other programs or give the model cores of its own, and use no more threads than there are free cores.";
    (lost >= 0.15).then(|| Finding::of_all("something else has the cores", lost, evidence, advice, "top -H"))
}

fn slow_governor(profile: &Profile) -> Option<Finding> {
    let governor = profile.health.governor.as_deref()?;
    let clock = profile.health.clock?;
    let allowed = profile.health.allowed_clock?;
    let evidence =
        format!("Under load, the governor {governor:?} ran the core at {clock} MHz of the {allowed} allowed.");
    let command = "echo performance | sudo tee /sys/devices/system/cpu/cpufreq/policy*/scaling_governor";
    let advice = "Choose the performance governor; on a Jetson, run jetson_clocks.";
    let loss = 1.0 - f64::from(clock) / f64::from(allowed);
    (governor != "performance" && loss > 0.25)
        .then(|| Finding::of_all("a slow governor", loss, evidence, advice, command))
}

fn low_power_mode(profile: &Profile) -> Option<Finding> {
    let allowed = profile.health.allowed_clock?;
    let top = profile.health.top_clock?;
    let offline = profile.health.offline_cores;
    let evidence =
        format!("The clock is limited to {allowed} MHz of {top}, with {} switched off.", counted(offline, "core"));
    let advice = "On a Jetson, choose the highest power mode that the supply allows.";
    let loss = 1.0 - f64::from(allowed) / f64::from(top);
    (loss > 0.15 && !profile.health.is_throttled)
        .then(|| Finding::of_all("a low power mode", loss, evidence, advice, "sudo nvpmodel -q"))
}

fn throttling(profile: &Profile) -> Option<Finding> {
    let heat = profile.health.temperature.map_or(String::new(), |heat| format!(", at {heat:.0} °C"));
    let loss = profile
        .health
        .clock
        .zip(profile.health.top_clock)
        .map_or(0.5, |(clock, top)| 1.0 - f64::from(clock) / f64::from(top));
    let evidence = format!("The system is lowering the clock{heat}.");
    let advice = "Cool the board, and check its power supply.";
    profile.health.is_throttled.then(|| {
        Finding::of_all("thermal throttling", loss, evidence, advice, profile.command("bench", "--duration 5m"))
    })
}

fn debug_build(profile: &Profile) -> Option<Finding> {
    let evidence = "This edge-run was built without optimisation.".into();
    let advice = "Its times say nothing about the model.";
    profile.is_debug_build.then(|| Finding::of_all("a debug build", 1.0, evidence, advice, "cargo build --release"))
}

/// The largest first.
pub fn find(profile: &Profile) -> Vec<Finding> {
    let rules = [
        debug_build,
        tiny_weights,
        dominant_layers,
        far_from_roofline,
        few_outputs,
        small_groups,
        wide_dilation,
        post_processing,
        off_the_gpu,
        leaving_int8,
        useless_batch,
        useless_threads,
        busy_cores,
        slow_governor,
        low_power_mode,
        throttling,
    ];
    let mut findings: Vec<_> = rules.iter().filter_map(|rule| rule(profile)).collect();
    findings.sort_by(|a, b| b.share.total_cmp(&a.share));
    findings
}

#[cfg(test)]
mod tests;
