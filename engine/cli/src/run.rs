//! `edge-run run`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use edge_engine::tooling::{is_compiled, own_outputs, replace_file};
use edge_engine::{ElementType, Model, Session};

use crate::arguments::Run;
use crate::detector::read_labels;
use crate::setup::{Request, check_output};
use crate::sources::{Placed, Source};
use crate::{draw, npy, text};

const SHOWN_VALUES: usize = 8;
const SHOWN_CLASSES: usize = 5;

pub fn run(arguments: &Run) -> Result<()> {
    let request = Request::new(&arguments.model, &arguments.common)?;
    let given_labels = arguments.labels.as_deref().map(read_labels).transpose()?;
    if let Some(path) = &arguments.draw {
        check_output(path, [&arguments.model])?;
        draw::check_name(path, &arguments.common.input)?;
    }
    let model = open(arguments, &request, given_labels.as_deref())?;
    let mut session = model.session(&request.pool()?)?;
    let placed = request.fill_and_locate(&mut session)?;
    session.run()?;

    if let Some(folder) = &arguments.output_dir {
        save(&session, own_outputs(&model), folder)?;
    }
    let labels = given_labels.as_deref().unwrap_or(model.labels());
    let mut out = io::stdout().lock();
    for (position, info) in model.outputs().iter().enumerate() {
        let output = session.output(position)?;
        writeln!(out, "{}: {} {}", text::name(&info.name), output.element_type(), text::shape(output.shape()))?;
        let values = output.to_numbers();
        let is_scores = values.len() > 1 && output.shape().contains(&values.len()) && info.counted_axes.is_empty();
        if model.detections().is_some_and(|(own, _)| own == position) {
            print_detections(&mut out, &session, placed, labels)?;
        } else if is_scores && (placed.is_some() || !labels.is_empty()) {
            print_classes(&mut out, &values, labels)?;
        } else if !values.is_empty() {
            let is_float = matches!(output.element_type(), ElementType::F32 | ElementType::F16);
            let show = |value: &f64| if is_float { format!("{:?}", *value as f32) } else { value.to_string() };
            let shown: Vec<_> = values.iter().take(SHOWN_VALUES).map(show).collect();
            writeln!(out, "  {}{}", shown.join(" "), if values.len() > SHOWN_VALUES { " ..." } else { "" })?;
        }
    }
    if let Some(path) = &arguments.draw {
        let placed = placed.context("there is no picture to draw on\nhelp: give one with --input")?;
        writeln!(out, "drew {} in {path:?}", draw::draw(&session, placed, labels, path)?)?;
    }
    Ok(())
}

fn open(arguments: &Run, request: &Request, labels: Option<&[String]>) -> Result<Model> {
    let mut options = request.options.clone();
    if !is_compiled(&arguments.model) {
        let has_photo = request.sources.values().any(|source| matches!(source, Source::Photo(_)));
        if has_photo && arguments.common.detector == Default::default() {
            options = options.detections(Default::default());
        }
        options = options.labels(labels.unwrap_or_default());
    }
    let model = options.open(&arguments.model)?;
    for input in model.inputs() {
        let name = &input.name;
        ensure!(
            request.sources.contains_key(name),
            "input {name:?} has no file\nhelp: give it with --input {}=FILE",
            text::name(name)
        );
    }
    Ok(model)
}

fn save(session: &Session, outputs: usize, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
    for position in 0..outputs {
        let output = session.output(position)?;
        replace_file(&folder.join(format!("output_{position}.npy")), |file| npy::write(&output, file))?;
    }
    Ok(())
}

/// A photo fills every picture of a batch, so only the first is shown.
fn print_detections(out: &mut impl Write, session: &Session, placed: Option<Placed>, labels: &[String]) -> Result<()> {
    let found: Vec<_> = session.detections()?.filter(|own| own.picture == 0 || placed.is_none()).collect();
    let has_batch = found.iter().any(|own| own.picture > 0);
    writeln!(out, "  {} found", found.len())?;
    for detection in found {
        let [left, top, right, bottom] = placed.map_or(detection.corners, |placed| placed.box_in_photo(&detection));
        let picture = if has_batch { format!(" in picture {}", detection.picture) } else { String::new() };
        let name = text::class(labels, detection.class);
        writeln!(
            out,
            "  {:.2} {name} at ({left:.0}, {top:.0}) to ({right:.0}, {bottom:.0}){picture}",
            detection.score
        )?;
    }
    Ok(())
}

fn print_classes(out: &mut impl Write, scores: &[f64], labels: &[String]) -> Result<()> {
    ensure!(
        labels.is_empty() || labels.len() == scores.len(),
        "there are {} labels for {} classes\nhelp: give one on each line, with no heading or empty line",
        labels.len(),
        scores.len()
    );
    let mut classes: Vec<_> = (0..scores.len()).collect();
    classes.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    for &class in classes.iter().take(SHOWN_CLASSES) {
        let label = labels.get(class).map_or(String::new(), |label| format!("  {}", text::name(label)));
        writeln!(out, "  class {class:<5} {:9.4}{label}", scores[class])?;
    }
    Ok(())
}
