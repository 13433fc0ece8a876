//! `edge-run quantize`.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use edge_engine::Session;
use edge_engine::tooling::{
    self, CompilerOptions, Host, Report, ShapeSpec, Source, SteadyFile, bad_sample, is_edge, replace_file,
};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::arguments::{Image, Quantize};
use crate::calibration::{Samples, Wanted};
use crate::sizes::Wishes;
use crate::{setup, text};

struct Terminal {
    samples: Samples,
    inputs: Vec<Wanted>,
    /// The inputs whose shapes the user gave.
    bound: Vec<String>,
    bar: ProgressBar,
}

impl Terminal {
    fn fill_inputs(&self, sample: usize, session: &mut Session) -> Result<()> {
        let paths: Vec<_> = self.samples.files.iter().map(|files| &files[sample].path).collect();
        let sources =
            self.inputs.iter().zip(&paths).map(|(input, path)| input.read(path)).collect::<Result<Vec<_>>>()?;
        let by_name = self.inputs.iter().map(|input| &*input.name).zip(&sources).collect();
        Wishes::default().apply(&by_name, session).with_context(|| format!("{:?}", paths[0]))?;
        for (position, (wanted, source)) in self.inputs.iter().zip(&sources).enumerate() {
            source.fill(&wanted.name, session.input(position)?).with_context(|| format!("{:?}", paths[position]))?;
        }
        Ok(())
    }
}

impl Host for Terminal {
    fn samples(&self) -> usize {
        self.samples.files[0].len()
    }

    fn own_shapes(&self, sample: usize) -> Vec<(String, ShapeSpec)> {
        let free = self.inputs.iter().zip(&self.samples.files).filter(|(input, _)| !self.bound.contains(&input.name));
        free.filter_map(|(input, files)| Some((input.name.clone(), ShapeSpec::fixed(files[sample].shape.as_ref()?))))
            .collect()
    }

    fn fill(&self, sample: usize, session: &mut Session) -> edge_engine::Result<()> {
        self.fill_inputs(sample, session).map_err(|cause| bad_sample(format_args!("{cause:#}")))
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

fn store_image_options(source: &mut Source, inputs: &[Wanted], flags: &Image) -> Result<()> {
    for input in inputs.iter().filter(|_| *flags != Image::default()) {
        let request = setup::image_request(flags).or(source.image_request(&input.name)?);
        source.set_image_request(&input.name, request);
    }
    Ok(())
}

pub fn quantize(arguments: &Quantize) -> Result<()> {
    let Quantize { model, output, common, .. } = arguments;
    ensure!(
        common.input.is_empty()
            && common.precision.is_none()
            && common.device.is_none()
            && common.kernels.is_none()
            && common.prefer.is_none()
            && common.seed.is_none(),
        "--input, --precision, --prefer, --seed, --device and --kernels have no bearing on a quantized file\nhelp: give them when you run or compile it"
    );
    setup::check_output(output, [model])?;
    let contents = SteadyFile::open(model).with_context(|| format!("cannot open {model:?}"))?;
    ensure!(!is_edge(&contents), "{model:?} is compiled already\nhelp: give the ONNX model");
    let mut source = Source::new(contents, Some(model)).with_context(|| format!("{model:?}"))?;
    let names = source.input_names();
    let mut options = CompilerOptions {
        shapes: setup::shapes(common, &names)?,
        dimensions: setup::dimensions(common)?,
        capacities: setup::capacities(common)?,
        keep_fp32: common.keep_fp32.iter().cloned().collect(),
        ..CompilerOptions::default()
    };
    let wanted = |name: &str| Wanted {
        name: name.into(),
        dtype: source.declared_type(name),
        shape: source.declared_shape(name),
    };
    let inputs: Vec<_> = names.into_iter().map(wanted).collect();
    let samples = Samples::find(&arguments.calibration, &inputs)?;
    store_image_options(&mut source, &inputs, &common.image)?;
    if !options.capacities.is_empty() {
        log::info!("an ONNX file stores no capacities: give --capacity again when you run or compile it");
    }

    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{msg:18} {bar:40} {pos}/{len}")?);
    let host = Terminal { samples, inputs, bound: options.shapes.keys().cloned().collect(), bar };
    options.shapes.extend(host.own_shapes(0));
    let pool = setup::pool_options(common).build()?;
    let quantized = tooling::quantize(source, &options, arguments.float_budget / 100.0, &pool, &host);
    host.bar.finish_and_clear();
    let (bytes, report) = quantized.with_context(|| format!("cannot quantize {model:?}"))?;
    replace_file(output, |mut file| file.write_all(&bytes))?;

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
        let report = self.report;
        let [before, after] = self.report.milliseconds;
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
            "quantized    {} of {}",
            report.layers - report.kept.len(),
            text::counted(report.layers, "layer")
        )?;
        for kept in &report.kept {
            let damage = kept.damage.map_or(String::new(), |share| format!("{:.0}% of the damage, ", 100.0 * share));
            let work = 100.0 * kept.multiply_adds;
            let weights = 100.0 * kept.weights;
            writeln!(
                out,
                "kept float   {}: {damage}{work:.1}% of the multiply-adds, {weights:.1}% of the weights",
                text::name(&kept.name)
            )?;
        }
        Ok(())
    }
}
