//! One run as a Chrome trace, with a lane for each thread and one for the GPU.

use serde_json::{Value, json};

use super::{Profile, Step};

/// A step's time on a lane, in microseconds.
pub struct Span<'a> {
    pub step: &'a Step,
    pub lane: usize,
    pub start: f64,
    pub length: f64,
}

pub fn lane_names(profile: &Profile) -> Vec<String> {
    (0..profile.threads)
        .map(|thread| format!("thread {thread}"))
        .chain((profile.device == "cuda").then(|| "GPU".into()))
        .collect()
}

pub fn spans(profile: &Profile) -> Vec<Span<'_>> {
    let mut spans = Vec::new();
    let mut now = 0.0;
    for step in &profile.steps {
        // A GPU tells how long a step took, not when, so steps are laid end to end.
        if step.device == "cuda" {
            spans.push(Span { step, lane: profile.threads, start: now, length: 1e3 * step.time_ms });
            now += 1e3 * step.time_ms;
            continue;
        }
        let [began, ended] = step.spans[0];
        let busy = step.spans.iter().enumerate().filter(|(_, [start, end])| end > start);
        spans.extend(busy.map(|(lane, &[start, end])| Span {
            step,
            lane,
            start: now + (start - began).max(0.0),
            length: end - start,
        }));
        now += ended - began;
    }
    spans
}

pub fn trace(profile: &Profile) -> Value {
    let lanes = lane_names(profile).into_iter().enumerate();
    let lanes = lanes.map(
        |(lane, name)| json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": lane + 1, "args": { "name": name } }),
    );
    let events = spans(profile).into_iter().map(|Span { step, lane, start, length }| {
        let details = json!({ "nodes": step.nodes, "kernel": step.kernel, "precision": step.precision, "shape": step.shape });
        json!({ "ph": "X", "name": step.name(), "cat": step.kind, "pid": 1, "tid": lane + 1, "ts": start, "dur": length, "args": details })
    });
    json!({ "displayTimeUnit": "ms", "traceEvents": lanes.chain(events).collect::<Value>() })
}
