//! Stores a model's matrices as codes in blocks, with ONNX Runtime's operators for those. Activations stay floats.

use std::collections::HashMap;

use edge_compiler::Options;
use edge_compiler::graph::Constant;
use edge_compiler::onnx::Attribute::Int;
use edge_compiler::onnx::proto::{Graph, Node, Opset};
use edge_compiler::onnx::{self, Source, Writer};
use edge_plan::Result;
use edge_runtime::Pool;
use edge_vocabulary::{DType, ROUNDER};
use half::f16;

use super::Host;
use super::judge::Judge;
use super::layers::Network;
use super::report::{Outcome, compare};
use super::rounding::{Feedback, Moments, PIECE};
use super::runner::Runner;
use super::samples::Samples;

const DOMAIN: &str = "com.microsoft";
/// ONNX's number for float32.
const FLOAT: i32 = 1;
const BLOCK: usize = 32;
/// A table is only read row by row, so more bits cost no time.
const TABLE_BITS: usize = 8;
/// A smaller matrix saves little, and may well be positions or coordinates.
const LEAST_SIDE: usize = 32;

#[derive(Clone, Copy, Default)]
struct Grid {
    scale: f32,
    zero: f32,
    top: f32,
}

impl Grid {
    fn code(self, weight: f32) -> f32 {
        (weight * self.scale.recip() + self.zero).max(0.0).min(self.top) + ROUNDER - ROUNDER
    }

    fn rounded(self, weight: f32) -> f32 {
        (self.code(weight) - self.zero) * self.scale
    }

    /// The better of two that clip nothing. Clipping lowers the squared error, but a model depends on its largest weights.
    fn of(block: &[f32], bits: usize) -> Self {
        let top = ((1 << bits) - 1) as f32;
        let [low, high] = block.iter().fold([0f32; 2], |[low, high], &weight| [low.min(weight), high.max(weight)]);
        let with = |zero: f32| {
            let zero = zero.max(f32::from(low < 0.0)).min(top - f32::from(high > 0.0));
            let exact = (high / (top - zero)).max(-low / zero).max(f32::MIN_POSITIVE);
            // The engine stores a scale in half the bytes if that loses nothing. Tiny ones are coarse there, so they go up.
            let near = f16::from_f32(exact);
            let half = if near.to_f32() < exact { f16::from_bits(near.to_bits() + 1) } else { near }.to_f32();
            let scale = if half.is_finite() && (high == low || half < 2.0 * exact) { half } else { exact };
            let grid = Self { scale, zero, top };
            (block.iter().map(|&weight| (grid.rounded(weight) - weight).powi(2)).sum::<f32>(), grid)
        };
        let lower = (top * (low / (low - high))).floor();
        std::cmp::min_by(with(lower), with(lower + 1.0), |a, b| a.0.total_cmp(&b.0)).1
    }
}

#[derive(Default)]
struct Packer {
    /// Of the weights and of their errors.
    squares: [f64; 2],
}

impl Packer {
    /// The codes, the scales and the zero points of a matrix's lines.
    fn store(
        &mut self,
        writer: &mut Writer,
        lines: &Constant,
        bits: usize,
        feedback: &[Feedback],
        is_table: bool,
    ) -> Option<[String; 3]> {
        let [count, depth] = lines.dims().try_into().ok()?;
        let weights = Some(lines.floats()).filter(|weights| weights.iter().all(|weight| weight.is_finite()))?;
        let blocks = depth.div_ceil(BLOCK);
        let pack = |codes: &[u8]| {
            Vec::from_iter(codes.chunks(8 / bits).map(|own| own[0] | own.get(1).map_or(0, |high| high << 4)))
        };
        let mut codes = Vec::new();
        let mut scales = Vec::new();
        let mut zeros = Vec::new();
        let none = Feedback::default();
        for exact in weights.chunks(depth) {
            let mut line = exact.to_vec();
            let mut grids = Vec::new();
            let mut own = Vec::new();
            for (number, piece) in line.chunks_mut(PIECE).enumerate() {
                feedback.get(number).unwrap_or(&none).round(piece, |position, rest| {
                    if position % BLOCK == 0 {
                        grids.push(Grid::of(&rest[..BLOCK.min(rest.len())], bits));
                    }
                    let grid = grids[grids.len() - 1];
                    own.push(grid.code(rest[0]) as u8);
                    grid.rounded(rest[0])
                });
            }
            own.resize(blocks * BLOCK, 0);
            codes.extend(pack(&own));
            scales.extend(grids.iter().map(|grid| grid.scale));
            zeros.extend(pack(&Vec::from_iter(grids.iter().map(|grid| grid.zero as u8))));
            self.squares[0] += exact.iter().map(|&weight| f64::from(weight).powi(2)).sum::<f64>();
            self.squares[1] += exact.iter().zip(&line).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>();
        }
        let [count, blocks] = [count, blocks].map(|size| size as i64);
        let block_bytes = (BLOCK * bits / 8) as i64;
        let shape = if is_table { vec![count, blocks * block_bytes] } else { vec![count, blocks, block_bytes] };
        Some([
            writer.constant(DType::U8, &shape, &codes),
            writer.floats(&[count, blocks], &scales),
            writer.constant(DType::U8, &[count, zeros.len() as i64 / count], &zeros),
        ])
    }
}

/// The position of a node's matrix among its inputs, and whether that must be transposed to have the depth last.
fn matrix_of(node: &Node) -> Option<(usize, bool)> {
    let integer = |name: &str| node.attribute(name).map_or(0, |attribute| attribute.i());
    let is_one = |name: &str| node.attribute(name).is_none_or(|attribute| attribute.f() == 1.0);
    match &*node.qualified_type() {
        "MatMul" => Some((1, true)),
        "Gemm" if integer("transA") == 0 && is_one("alpha") && is_one("beta") => Some((1, integer("transB") == 0)),
        "Gather" if integer("axis") == 0 => Some((0, false)),
        _ => None,
    }
}

/// By the position of each product's node.
fn learn(source: &mut Source, options: &Options, runner: &Runner) -> Result<(Samples, HashMap<usize, Moments>)> {
    let mut network = Network::read(source, options)?;
    network.layers.retain(|layer| layer.dilations.is_empty());
    let samples = Samples::divide(source, &network, runner)?;
    let mut moments: Vec<_> = network.layers.iter().map(|layer| Moments::new(layer, samples.learning.len())).collect();
    runner.watch_layers(source, &network, ("watching inputs", &samples.learning), |index, shape, values| {
        moments[index].add(&network.layers[index], shape, values);
    })?;
    Ok((samples, network.layers.iter().map(|layer| layer.node).zip(moments).collect()))
}

/// `bits` is four or eight. The host may have no samples.
pub fn shrink_weights(
    original: Source,
    options: &Options,
    bits: usize,
    pool: &Pool,
    host: &dyn Host,
) -> Result<Outcome> {
    onnx::check_operators(&original)?;
    let mut source = original.clone();
    let runner = Runner::new(options, pool, host)?;
    let (samples, moments) = (host.samples() > 0).then(|| learn(&mut source, options, &runner)).transpose()?.unzip();
    let mut moments = moments.unwrap_or_default();
    let nodes = std::mem::take(&mut source.graph.node);
    if let Some(name) = options.keep_fp32.iter().find(|&name| nodes.iter().all(|node| node.label() != name)) {
        return Err(error!(InvalidArgument, "no node is named {name:?}\nhelp: edge-run inspect lists the nodes"));
    }
    let stored: HashMap<_, _> = source.graph.initializer.iter().map(|tensor| (&*tensor.name, tensor)).collect();
    let mut writer = Writer::beside(&Graph { node: nodes.clone(), ..Graph::default() }, "codes");
    let mut packer = Packer::default();
    let mut packed = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        host.progress("rounding weights", position + 1, nodes.len());
        let is_table = node.op_type == "Gather";
        let own_bits = if is_table { TABLE_BITS } else { bits };
        let mut coded = || {
            let (slot, is_turned) = matrix_of(node).filter(|_| !options.keep_fp32.contains(node.label()))?;
            let tensor = stored.get(&**node.input.get(slot)?).filter(|tensor| tensor.data_type == FLOAT)?;
            let matrix = source.constant(tensor).ok().filter(|matrix| matrix.dims().len() == 2)?;
            let lines = if is_turned { matrix.with_layout(matrix.layout.transpose(&[1, 0])) } else { matrix };
            let dims = lines.dims();
            if dims.iter().any(|&size| size < LEAST_SIDE) || (is_table && !dims[1].is_multiple_of(BLOCK)) {
                return None;
            }
            let parts = packed.entry((&tensor.name, is_turned, is_table)).or_insert_with(|| {
                let feedback = moments.remove(&position).unwrap_or_default().feedback();
                packer.store(&mut writer, &lines, own_bits, &feedback, is_table)
            });
            Some((parts.clone()?, dims))
        };
        let Some(([codes, scales, zeros], dims)) = coded() else {
            writer.graph.node.push(node.clone());
            continue;
        };
        let mut attributes = vec![("bits", Int(own_bits as i64)), ("block_size", Int(BLOCK as i64))];
        let first = writer.graph.node.len();
        if is_table {
            writer.node("com.microsoft.GatherBlockQuantized", &[&codes, &node.input[1], &scales, &zeros], attributes);
        } else {
            attributes.extend([("N", Int(dims[0] as i64)), ("K", Int(dims[1] as i64)), ("accuracy_level", Int(4))]);
            let product =
                writer.node("com.microsoft.MatMulNBits", &[&node.input[0], &codes, &scales, &zeros], attributes);
            if let Some(bias) = node.input.get(2).filter(|name| !name.is_empty()) {
                writer.node("Add", &[&product, bias], []);
            }
        }
        let added = &mut writer.graph.node[first..];
        added[0].name = node.label().into();
        added[added.len() - 1].output.clone_from(&node.output);
    }
    let count = |of_tables: bool| {
        packed.iter().filter(|((.., is_table), parts)| *is_table == of_tables && parts.is_some()).count()
    };
    let [matrices, tables] = [false, true].map(count);
    ensure!(
        matrices + tables > 0,
        Unsupported,
        "its main graph has no float32 matrix of at least {LEAST_SIDE} by {LEAST_SIDE} in a MatMul, a Gemm or a Gather\n\
         help: for convolutions, leave --weights out and give --calibration"
    );
    source.graph.node = onnx::producers_first(&writer.graph.node).into_iter().cloned().collect();
    source.graph.initializer.append(&mut writer.graph.initializer);
    super::rewrite::prune(&mut source.graph);
    if source.model.opset_import.iter().all(|opset| opset.domain != DOMAIN) {
        source.model.opset_import.push(Opset { domain: DOMAIN.into(), version: 1 });
    }
    let report = samples.map(|samples| {
        let judge = Judge::new(runner.whole(&original), &samples.judging)?;
        compare([&original, &source], &judge, &runner, &samples)
    });
    let report = report.transpose()?;
    let weight_error = Some((packer.squares[1] / packer.squares[0].max(f64::MIN_POSITIVE)).sqrt());
    Ok(Outcome { tables, weight_error, ..Outcome::new([&original, &source], matrices, report)? })
}
