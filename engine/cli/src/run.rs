//! `edge-run run`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use edge_engine::ElementType;
use edge_engine::tooling::{read_file, replace_file};

use crate::arguments::Run;
use crate::setup::Request;
use crate::sources::Source;
use crate::{npy, text};

const SHOWN_VALUES: usize = 8;
const SHOWN_CLASSES: usize = 5;

pub fn run(arguments: &Run) -> Result<()> {
    let request = Request::new(&arguments.model, &arguments.common)?;
    let labels = arguments.labels.as_deref().map(read_labels).transpose()?;
    let model = request.options.open(&arguments.model)?;
    for input in model.inputs() {
        let name = &input.name;
        ensure!(
            request.sources.contains_key(name),
            "input {name:?} has no file\nhelp: give it with --input {}=FILE",
            text::name(name)
        );
    }
    let mut session = model.session(&request.pool()?)?;
    request.fill(&mut session)?;
    session.run()?;

    let outputs = model.outputs();
    if let Some(folder) = &arguments.output_dir {
        std::fs::create_dir_all(folder).with_context(|| format!("cannot create {folder:?}"))?;
        for position in 0..outputs.len() {
            let output = session.output(position)?;
            let path = folder.join(format!("output_{position}.npy"));
            replace_file(&path, |file| npy::write(&output, file))?;
        }
    }
    let has_photo = request.sources.values().any(|source| matches!(source, Source::Photo(_)));
    let mut out = io::stdout().lock();
    for (position, info) in outputs.iter().enumerate() {
        let output = session.output(position)?;
        writeln!(out, "{}: {} {}", text::name(&info.name), output.element_type(), text::shape(output.shape()))?;
        let values = output.to_numbers();
        let is_scores = values.len() > 1 && output.shape().contains(&values.len()) && info.counted_axes.is_empty();
        if is_scores && (has_photo || labels.is_some()) {
            print_classes(&mut out, &values, labels.as_deref())?;
        } else if !values.is_empty() {
            let is_float = matches!(output.element_type(), ElementType::F32 | ElementType::F16);
            let show = |value: &f64| if is_float { format!("{:?}", *value as f32) } else { value.to_string() };
            let shown: Vec<_> = values.iter().take(SHOWN_VALUES).map(show).collect();
            writeln!(out, "  {}{}", shown.join(" "), if values.len() > SHOWN_VALUES { " ..." } else { "" })?;
        }
    }
    Ok(())
}

fn read_labels(path: &Path) -> Result<Vec<String>> {
    let bytes = read_file(path).with_context(|| format!("cannot read {path:?}"))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "the labels in {path:?} are not UTF-8\nhelp: save the file as UTF-8");
    Ok(text.replace("\r\n", "\n").trim_end().split(['\n', '\r']).map(|line| text::name(line.trim())).collect())
}

fn print_classes(out: &mut impl Write, scores: &[f64], labels: Option<&[String]>) -> Result<()> {
    if let Some(labels) = labels {
        let lines = labels.len();
        let classes = scores.len();
        ensure!(
            lines == classes,
            "there are {lines} labels for {classes} classes\nhelp: give one on each line, with no heading or empty line"
        );
    }
    let mut classes: Vec<_> = (0..scores.len()).collect();
    classes.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    for &class in classes.iter().take(SHOWN_CLASSES) {
        let label = labels.map_or(String::new(), |labels| format!("  {}", labels[class]));
        writeln!(out, "  class {class:<5} {:9.4}{label}", scores[class])?;
    }
    Ok(())
}
