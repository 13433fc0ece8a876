//! `edge-run quantize`.

mod summary;

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use edge_engine::Session;
use edge_engine::tooling::{
    CompilerOptions, Host, QuantizerRequest, ShapeSpec, Source, SteadyFile, bad_sample, is_edge, replace_file,
};
use indicatif::{ProgressBar, ProgressStyle};

use self::summary::Summary;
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
        self.samples.count()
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
            && common.seed.is_none()
            && common.detector == Default::default(),
        "--input, --precision, --prefer, --seed, --device, --kernels and --detections have no bearing on a quantized file\nhelp: give them when you run or compile it"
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
    let samples =
        arguments.calibration.as_ref().map(|folder| Samples::find(folder, &inputs)).transpose()?.unwrap_or_default();
    store_image_options(&mut source, &inputs, &common.image)?;
    if !options.capacities.is_empty() {
        log::info!("an ONNX file stores no capacities: give --capacity again when you run or compile it");
    }

    let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template("{msg:18} {bar:40} {pos}/{len}")?);
    let host = Terminal { samples, inputs, bound: options.shapes.keys().cloned().collect(), bar };
    options.shapes.extend(host.own_shapes(0));
    let pool = setup::pool_options(common).build()?;
    let weight_bits = arguments.weights.map(|weights| weights as usize);
    let request =
        QuantizerRequest { weight_bits, max_error: arguments.max_error, float_budget: arguments.float_budget };
    let outcome = request.carry_out(source, &options, &pool, &host);
    host.bar.finish_and_clear();
    let outcome = outcome.with_context(|| format!("cannot quantize {model:?}"))?;
    replace_file(output, |mut file| file.write_all(&outcome.bytes))?;

    let summary = Summary { outcome: &outcome, samples: &host.samples, threads: pool.threads() };
    let mut out = io::stdout().lock();
    if arguments.json {
        return Ok(writeln!(out, "{}", summary.json())?);
    }
    writeln!(out, "wrote        {}", text::name(&output.to_string_lossy()))?;
    Ok(summary.write(&mut out)?)
}
