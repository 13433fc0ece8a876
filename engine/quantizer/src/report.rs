//! Compares the quantized model with the float one.

use edge_compiler::onnx::Source;
use edge_plan::Result;
use prost::Message;

use super::judge::Judge;
use super::layers::Layer;
use super::ranking::costs;
use super::runner::Runner;
use super::samples::Samples;

pub struct Outcome {
    /// The new file.
    pub bytes: Vec<u8>,
    /// Of the float model as one file.
    pub float_bytes: usize,
    /// With those that are kept.
    pub layers: usize,
    pub kept: Vec<Kept>,
    pub tables: usize,
    /// If only weights were rounded, what that changed as a share of their size.
    pub weight_error: Option<f64>,
    /// None without samples.
    pub report: Option<Report>,
}

pub struct Report {
    /// The median of the float model, then of the quantized one.
    pub milliseconds: [f64; 2],
    /// Those that were compared.
    pub samples: usize,
    /// Whether the quantizer learnt nothing from them.
    pub are_held_back: bool,
    /// The samples that were left out.
    pub wild: Vec<usize>,
    pub outputs: Vec<Agreement>,
}

/// A layer that stays in floating point, with its shares of the whole.
pub struct Kept {
    pub name: String,
    /// None if it was not measured.
    pub damage: Option<f64>,
    pub multiply_adds: f64,
    pub weights: f64,
}

#[derive(Default)]
pub struct Agreement {
    pub name: String,
    /// The distance between the two, as a share of the float model's spread, with each channel on its own scale.
    pub error: f64,
    pub same_shapes: usize,
    /// For an output that is one row of scores: the samples in which both have the same best.
    pub same_best: Option<usize>,
    /// In all samples together, from the float model and from the quantized one.
    pub elements: [usize; 2],
}

/// `sources` are the user's own model, whose outputs the judge has, and the quantized one.
pub(super) fn compare(sources: [&Source; 2], judge: &Judge, runner: &Runner, samples: &Samples) -> Result<Report> {
    let named = |name: &String| Agreement { name: name.clone(), same_best: Some(0), ..Agreement::default() };
    let mut outputs: Vec<_> = sources[0].graph.output.iter().map(|output| named(&output.name)).collect();
    let mut quantized = runner.whole(sources[1]);
    let errors = judge.errors(&mut quantized, |position, exact, rough| {
        let agreement = &mut outputs[position];
        agreement.elements[0] += exact.values.len();
        agreement.elements[1] += rough.values.len();
        agreement.same_shapes += usize::from(exact.shape == rough.shape);
        let is_row = exact.values.len() > 1 && exact.shape.contains(&exact.values.len());
        let best = |scores: &[f32]| (0..scores.len()).max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
        let is_same = || best(&exact.values) == best(&rough.values);
        agreement.same_best = agreement.same_best.filter(|_| is_row).map(|same| same + usize::from(is_same()));
    })?;
    outputs.iter_mut().zip(errors).for_each(|(output, error)| output.error = error);
    let timed = samples.judging[samples.judging.len() / 2];
    Ok(Report {
        milliseconds: [runner.whole(sources[0]).milliseconds(timed)?, quantized.milliseconds(timed)?],
        samples: judge.exact.len(),
        are_held_back: samples.are_held_back,
        wild: samples.wild.clone(),
        outputs,
    })
}

pub(super) fn kept_layers(layers: &[Layer], is_kept: &[bool], damages: &[f64]) -> Vec<Kept> {
    let kept = layers.iter().zip(costs(layers)).enumerate().filter(|&(index, _)| is_kept[index]);
    let kept = kept.map(|(index, (layer, [multiply_adds, weights]))| Kept {
        name: layer.name.clone(),
        damage: damages.get(index).copied(),
        multiply_adds,
        weights,
    });
    kept.collect()
}

impl Outcome {
    pub(super) fn new([original, quantized]: [&Source; 2], layers: usize, report: Option<Report>) -> Result<Self> {
        let model = quantized.whole()?;
        ensure!(
            model.encoded_len() < 1 << 31,
            Unsupported,
            "the result would be past ONNX's limit of 2 GiB for one file"
        );
        let float_bytes = original.whole()?.encoded_len();
        Ok(Self {
            bytes: model.encode_to_vec(),
            float_bytes,
            layers,
            kept: Vec::new(),
            tables: 0,
            weight_error: None,
            report,
        })
    }
}
