//! `edge-run quantize`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use edge_compiler::quantize::{Host, Report};
use edge_compiler::{Options, ShapeSpec, onnx};
use edge_engine::Session;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::arguments::{Common, Image, Quantize};
use crate::calibration::Samples;
use crate::{setup, text};

struct Terminal {
    samples: Samples,
    inputs: Vec<String>,
    bar: ProgressBar,
}

impl Host for Terminal {
    fn samples(&self) -> usize {
        self.samples.files[0].len()
    }

    fn fill(&self, sample: usize, session: &mut Session) -> edge_engine::Result<()> {
        for (position, name) in self.inputs.iter().enumerate() {
            let (input, path) = (session.input(position)?, &self.samples.files[position][sample]);
            let source = self.samples.read(position, sample, Some(input.shape().len()));
            let filled = source.and_then(|source| source.fill(name, input).with_context(|| format!("{path:?}")));
            filled.map_err(|cause| edge_plan::error!(InvalidArgument, "{cause:#}"))?;
        }
        Ok(())
    }

    /// A log gets one line for each stage.
    fn progress(&self, stage: &'static str, done: usize, total: usize) {
        if done == 1 && self.bar.is_hidden() {
            let _ = writeln!(io::stderr(), "{stage}: {}", text::counted(total, "part"));
        }
        self.bar.set_message(stage);
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
    }
}

/// Also stores the image options in the model.
fn options(source: &mut onnx::Source, inputs: &[&str], samples: &Samples, common: &Common) -> Result<Options> {
    let mut options = Options {
        capacities: common.capacity.iter().cloned().collect(),
        keep_fp32: common.keep_fp32.iter().cloned().collect(),
        ..Options::default()
    };
    for (position, &name) in inputs.iter().enumerate() {
        let declared = source.declared_shape(name);
        let shape = samples.read(position, 0, declared.as_ref().map(Vec::len))?.shape_for(declared.as_deref());
        options.shapes.extend(shape.map(|shape| (name.into(), ShapeSpec::fixed(&shape))));
        if common.image != Image::default() {
            source.set_image_options(
                name,
                &setup::image_options(&common.image, source.image_options(name)?.unwrap_or_default()),
            );
        }
    }
    for (name, shape) in &common.shape {
        options.shapes.insert(setup::input_of_shape(name.as_deref(), inputs)?.into(), shape.clone());
    }
    Ok(options)
}

pub fn quantize(arguments: &Quantize) -> Result<()> {
    let Quantize { model, output, common, .. } = arguments;
    ensure!(
        common.input.is_empty()
            && common.precision.is_none()
            && common.device.is_none()
            && common.kernels.is_none()
            && common.prefer.is_none(),
        "--input, --precision, --prefer, --device and --kernels have no bearing on a quantised file\nhelp: give them when you run or compile it"
    );
    setup::check_output(output, [model])?;
    let contents = edge_plan::map_file(model).with_context(|| format!("cannot open {model:?}"))?;
    ensure!(!edge_plan::file::is_edge(&contents), "{model:?} is compiled already\nhelp: give the ONNX model");
    let mut source = onnx::Source::new(contents, Some(model)).with_context(|| format!("{model:?}"))?;
    let inputs: Vec<String> = source.input_names().into_iter().map(Into::into).collect();
    let names: Vec<_> = inputs.iter().map(String::as_str).collect();
    let samples = Samples::find(&arguments.calibration, &names)?;
    let options = options(&mut source, &names, &samples, common)?;

    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{msg:18} {bar:40} {pos}/{len}")?);
    let (host, pool) = (Terminal { samples, inputs, bar }, setup::pool_options(common).build()?);
    let quantized = edge_compiler::quantize::quantize(source, &options, arguments.float_budget / 100.0, &pool, &host);
    host.bar.finish_and_clear();
    let (bytes, report) = quantized.with_context(|| format!("cannot quantise {model:?}"))?;
    edge_compiler::replace_file(output, |mut file| file.write_all(&bytes))?;

    let summary = Summary {
        report: &report,
        bytes: bytes.len(),
        samples: host.samples(),
        skipped: host.samples.skipped,
        threads: pool.threads(),
    };
    let mut out = io::stdout().lock();
    if arguments.json {
        return Ok(writeln!(out, "{}", summary.json())?);
    }
    writeln!(out, "wrote        {}", text::name(&output.to_string_lossy()))?;
    Ok(summary.write(&mut out)?)
}

struct Summary<'a> {
    report: &'a Report,
    bytes: usize,
    samples: usize,
    skipped: usize,
    threads: usize,
}

impl Summary<'_> {
    fn json(&self) -> serde_json::Value {
        let report = self.report;
        let outputs = report.outputs.iter().map(|output| {
            json!({
                "name": output.name,
                "error": (output.same_shapes > 0).then(|| output.error()),
                "same_shapes": output.same_shapes,
                "same_best": output.same_best,
                "elements": { "float": output.elements[0], "quantized": output.elements[1] },
            })
        });
        let kept = report.kept.iter().map(|kept| json!({ "node": kept.name, "damage": kept.damage, "multiply_adds": kept.multiply_adds, "weights": kept.weights }));
        json!({
            "samples": self.samples,
            "skipped_files": self.skipped,
            "compared_samples": report.samples,
            "bytes": { "float": report.float_bytes, "quantized": self.bytes },
            "latency_ms": { "float": report.milliseconds[0], "quantized": report.milliseconds[1] },
            "threads": self.threads,
            "layers": report.layers,
            "kept": kept.collect::<Vec<_>>(),
            "outputs": outputs.collect::<Vec<_>>(),
        })
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let (report, [before, after]) = (self.report, self.report.milliseconds);
        writeln!(
            out,
            "calibrated   on {}; skipped {}",
            text::counted(self.samples, "sample"),
            text::counted(self.skipped, "other file")
        )?;
        writeln!(out, "size         {}, from {}", text::bytes(self.bytes), text::bytes(report.float_bytes))?;
        writeln!(
            out,
            "latency      {after:.2} ms, from {before:.2}, on {} of this machine",
            text::counted(self.threads, "thread")
        )?;
        for output in &report.outputs {
            write!(out, "output       {}: ", text::name(&output.name))?;
            if output.same_shapes < report.samples {
                let [float, quantized] = output.elements;
                writeln!(
                    out,
                    "{quantized} values where the float model has {float}, in {}",
                    text::counted(report.samples, "sample")
                )?;
                continue;
            }
            let best = output
                .same_best
                .map_or(String::new(), |same| format!(", and the same best in {same} of {}", report.samples));
            writeln!(out, "error {:.1}% of its spread{best}", 100.0 * output.error())?;
        }
        writeln!(
            out,
            "quantised    {} of {}",
            report.layers - report.kept.len(),
            text::counted(report.layers, "layer")
        )?;
        for kept in &report.kept {
            let damage = kept.damage.map_or(String::new(), |share| format!("{:.0}% of the damage, ", 100.0 * share));
            let (work, weights) = (100.0 * kept.multiply_adds, 100.0 * kept.weights);
            writeln!(
                out,
                "kept float   {}: {damage}{work:.1}% of the multiply-adds, {weights:.1}% of the weights",
                text::name(&kept.name)
            )?;
        }
        Ok(())
    }
}
