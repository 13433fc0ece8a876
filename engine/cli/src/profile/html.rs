//! A profile as one page that needs no network.

use html_escape::encode_text as escaped;

use super::findings::Finding;
use super::table::{some_of, trial_text, verdict};
use super::trace::{Span, lane_names, spans};
use super::{Profile, Step};
use crate::text;

/// Okabe and Ito's, which colour-blind readers tell apart. The last is for all the minor kinds of step.
const COLOURS: [&str; 7] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c96a3"];
/// A plot's size, and the room for labels at its left and below it.
const PLOT: [f64; 2] = [570.0, 280.0];
const MARGIN: [f64; 2] = [62.0, 38.0];

struct Page<'a> {
    profile: &'a Profile,
    /// The costliest first.
    classes: Vec<&'static str>,
}

fn label(x: f64, y: f64, anchor: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{text}</text>"#)
}

fn svg([width, height]: [f64; 2], title: &str, body: &str) -> String {
    format!(r#"<svg viewBox="0 0 {width} {height}" role="img" aria-label="{title}">{body}</svg>"#)
}

/// Where a point lies in a plot, from its shares of the two axes.
fn place(x: f64, y: f64) -> (f64, f64) {
    (MARGIN[0] + x * (PLOT[0] - MARGIN[0] - 18.0), 10.0 + (1.0 - y) * (PLOT[1] - MARGIN[1] - 10.0))
}

/// Each tick has its share of the axis and its label.
fn axes(across: impl Iterator<Item = (f64, String)>, up: impl Iterator<Item = (f64, String)>, title: &str) -> String {
    let line = |(x1, y1): (f64, f64), (x2, y2): (f64, f64)| {
        format!(r#"<line x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}"/>"#)
    };
    let across = across.map(|(x, text)| {
        line(place(x, 0.0), place(x, 1.0)) + &label(place(x, 0.0).0, place(x, 0.0).1 + 15.0, "middle", &text)
    });
    let up = up.map(|(y, text)| {
        line(place(0.0, y), place(1.0, y)) + &label(MARGIN[0] - 5.0, place(0.0, y).1 + 4.0, "end", &text)
    });
    across.chain(up).collect::<String>() + &label(place(0.5, 0.0).0, PLOT[1] - 4.0, "middle", title)
}

impl Page<'_> {
    fn colour(&self, class: &str) -> String {
        let rank = self.classes.iter().position(|&own| own == class).unwrap_or(usize::MAX);
        format!(r#"style="--colour:{}""#, COLOURS[rank.min(COLOURS.len() - 1)])
    }

    /// A shape in a step's colour, which tells the step when it is pointed at.
    fn mark(&self, tag: &str, geometry: &str, step: &Step) -> String {
        let title =
            format!("{}\n{}, {}, {:.3} ms", some_of(&step.nodes), step.kernel, text::shape(&step.shape), step.time_ms);
        format!("<{tag} {geometry} {}><title>{}</title></{tag}>", self.colour(step.class), escaped(&title))
    }

    fn rectangle(&self, [x, y, width, height]: [f64; 4], step: &Step) -> String {
        // A hair's gap shows where one ends.
        let [width, height] = [width, height].map(|side| (side - 0.6).max(0.7 * side));
        self.mark("rect", &format!(r#"x="{x:.2}" y="{y:.2}" width="{width:.2}" height="{height:.2}""#), step)
    }

    fn timeline(&self) -> String {
        let spans = spans(self.profile);
        let lanes = lane_names(self.profile);
        let end = spans.iter().map(|span| span.start + span.length).fold(1e-3, f64::max);
        let bottom = 26.0 * lanes.len() as f64;
        let names = lanes.iter().enumerate().map(|(lane, name)| label(0.0, 26.0 * lane as f64 + 16.0, "start", name));
        let ticks = (0..=5).map(|tick| {
            label(
                70.0 + 214.0 * f64::from(tick),
                bottom + 14.0,
                "middle",
                &format!("{:.1} ms", end * f64::from(tick) / 5e3),
            )
        });
        let bars = spans.iter().map(|&Span { step, lane, start, length }| {
            self.rectangle([70.0 + 1070.0 * start / end, 26.0 * lane as f64, 1070.0 * length / end, 23.0], step)
        });
        svg([1180.0, bottom + 20.0], "Timeline", &names.chain(ticks).chain(bars).collect::<String>())
    }

    fn roofline(&self) -> String {
        let profile = self.profile;
        let left = -1;
        let right = 4;
        let steps = || profile.steps.iter().filter(|step| step.multiply_adds > 0 && step.roofline_ms > 0.0);
        let top = steps()
            .map(|step| step.gflops)
            .chain(profile.peaks.iter().map(|peak| peak.gflops))
            .fold(1.0, f64::max)
            .log10()
            .ceil() as i32;
        let share = |value: f64, low: i32, high: i32| {
            ((value.log10() - f64::from(low)) / f64::from(high - low)).clamp(0.0, 1.0)
        };
        let at = |intensity: f64, gflops: f64| place(share(intensity, left, right), share(gflops, top - 3, top));
        let decades = |low: i32, high: i32| {
            (low..=high)
                .map(move |power| (f64::from(power - low) / f64::from(high - low), 10f64.powi(power).to_string()))
        };
        let roofs = profile.peaks.iter().map(|peak| {
            let slope = peak.gbytes_per_second;
            let start = (10f64.powi(top - 3) / peak.gbytes_per_second).max(0.1);
            let [a, b, c] = [at(start, start * slope), at(peak.gflops / slope, peak.gflops), at(1e4, peak.gflops)];
            format!(r#"<polyline points="{},{} {},{} {},{}"/>"#, a.0, a.1, b.0, b.1, c.0, c.1)
                + &label(c.0, c.1 + 14.0, "end", &format!("{} {}", peak.device, peak.precision))
        });
        let dots = steps().map(|step| {
            let (x, y) = at(step.gflops / step.gbytes_per_second, step.gflops);
            self.mark("circle", &format!(r#"cx="{x:.1}" cy="{y:.1}" r="{:.1}""#, 2.0 + 25.0 * step.share.sqrt()), step)
        });
        svg(
            PLOT,
            "Roofline",
            &(axes(decades(left, right), decades(top - 3, top), "FLOP for each byte")
                + &roofs.chain(dots).collect::<String>()),
        )
    }

    fn arena(&self) -> String {
        let Profile { buffers, steps, .. } = self.profile;
        let count = steps.len().max(1) as f64;
        let top = buffers.iter().map(|buffer| buffer.offset + buffer.bytes).max().unwrap_or(0).max(1) as f64;
        let quarters = || (0..=4).map(|quarter| f64::from(quarter) / 4.0);
        let blocks = buffers.iter().map(|buffer| {
            let [first, last] = buffer.steps;
            let (x, y) = place(first as f64 / count, (buffer.offset + buffer.bytes) as f64 / top);
            let (right, bottom) = place((last + 1) as f64 / count, buffer.offset as f64 / top);
            self.rectangle([x, y, right - x, bottom - y], &steps[first])
        });
        let frame = axes(
            quarters().map(|x| (x, format!("{:.0}", x * count))),
            quarters().map(|y| (y, text::bytes((y * top) as usize))),
            "step",
        );
        svg(PLOT, "Arena", &(frame + &blocks.collect::<String>()))
    }

    fn table(&self) -> String {
        let titles = ["step", "ms", "share", "GFLOP/s", "GB/s", "limit", "kernel", "type", "device", "result", "nodes"];
        let rows = self.profile.steps.iter().enumerate().map(|(index, step)| {
            let numbers = [
                index.to_string(),
                format!("{:.3}", step.time_ms),
                format!("{:.1}%", 100.0 * step.share),
                format!("{:.1}", step.gflops),
                format!("{:.1}", step.gbytes_per_second),
            ];
            let words = [
                step.limit,
                step.kernel,
                step.precision,
                step.device,
                &text::shape(&step.shape),
                &text::name(&step.nodes.join(", ")),
            ]
            .map(|word| format!("<td>{}</td>", escaped(word)));
            format!(
                "<tr>{}{}</tr>\n",
                numbers.map(|number| format!(r#"<td class="number">{number}</td>"#)).concat(),
                words.concat()
            )
        });
        format!(
            "<table><thead><tr>{}</tr></thead><tbody>{}</tbody></table>",
            titles.map(|title| format!("<th><button>{title}</button></th>")).concat(),
            rows.collect::<String>()
        )
    }
}

fn finding(finding: &Finding) -> String {
    let Finding { title, evidence, advice, command, nodes, .. } = finding;
    let place =
        if nodes.is_empty() { String::new() } else { format!(r#"<p class="soft">{}</p>"#, escaped(&some_of(nodes))) };
    format!(
        r#"<div class="finding"><h3>{title}</h3><p>{} {advice}</p>{place}<p><code>{}</code></p></div>"#,
        escaped(evidence),
        escaped(command)
    )
}

pub fn page(profile: &Profile, findings: &[Finding]) -> String {
    let totals = profile.totals();
    let page = Page { profile, classes: totals.iter().map(|&(class, ..)| class).collect() };
    let keys = totals.iter().map(|(class, _, time)| {
        format!(r#"<span class="key" {}>{class} {:.0}%</span> "#, page.colour(class), 100.0 * time / profile.steps_ms())
    });
    let trials = profile
        .trials
        .iter()
        .map(|trial| format!(r#"<p class="soft">Measured with {}</p>"#, trial_text(profile, trial)));
    let Profile { latency_ms, machine, running_on, .. } = profile;
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>Profile of {model}</title><style>{css}</style></head><body>
<h1>{model}: {latency_ms:.2} ms</h1><p class="soft">{machine}; {running_on}</p>
<h2>Findings</h2>{findings}<p>{healthy}{verdict}</p>{trials}
<h2>Timeline of one run</h2>{timeline}<p>{keys}</p>
<div class="pair"><div><h2>Roofline, in GFLOP/s</h2>{roofline}
<p class="soft">A dot's size is its time. Winograd and caches can lift a layer above the roof.</p></div>
<div><h2>The arena over time</h2>{arena}<p class="soft">Each buffer has the colour of the step that writes it.</p></div></div>
<h2>Steps</h2>{table}
<script>{script}</script></body></html>
"#,
        model = escaped(&profile.model),
        css = include_str!("report.css"),
        findings = findings.iter().map(finding).collect::<String>(),
        healthy = if findings.is_empty() { "Nothing is wrong with it. " } else { "" },
        verdict = verdict(profile),
        trials = trials.collect::<String>(),
        timeline = page.timeline(),
        keys = keys.collect::<String>(),
        roofline = page.roofline(),
        arena = page.arena(),
        table = page.table(),
        script = include_str!("report.js"),
    )
}
