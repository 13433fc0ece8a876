//! Times single layers on one core, as a share of its measured multiply-add peak: `kernels [--kernels NAME]`.
//!
//! Work is counted by each layer's definition, so Winograd can pass 100%.

use edge_benches::{best_time, fill_inputs, kernels, peak_gflops};
use edge_compiler::onnx::Attribute::{Int, Ints};
use edge_compiler::onnx::Writer;
use edge_engine::{Options, Pool};
use edge_vocabulary::DType;

/// The input's sides, input channels, output channels, window, stride and groups.
type Case = (&'static [i64], i64, i64, i64, i64, i64);

const LAYERS: [(&str, Case); 13] = [
    ("7x7 stem", (&[224, 224], 3, 64, 7, 2, 1)),
    ("3x3 stem", (&[224, 224], 3, 32, 3, 2, 1)),
    ("3x3, 56x56", (&[56, 56], 64, 64, 3, 1, 1)),
    ("3x3, 14x14", (&[14, 14], 256, 256, 3, 1, 1)),
    ("3x3, 7x7", (&[7, 7], 512, 512, 3, 1, 1)),
    ("3x3, stride 2", (&[28, 28], 128, 256, 3, 2, 1)),
    ("3x3, 32 groups", (&[28, 28], 256, 256, 3, 1, 32)),
    ("3x3x3", (&[12, 24, 48], 32, 32, 3, 1, 1)),
    ("1x1, expanding", (&[56, 56], 24, 144, 1, 1, 1)),
    ("1x1, projecting", (&[56, 56], 144, 24, 1, 1, 1)),
    ("1x1, deep", (&[14, 14], 1024, 256, 1, 1, 1)),
    ("depthwise 3x3", (&[56, 56], 144, 144, 3, 1, 144)),
    ("depthwise 5x5", (&[14, 14], 672, 672, 5, 1, 672)),
];

fn model((sides, inputs, outputs, size, stride, groups): Case) -> Vec<u8> {
    let mut writer = Writer::default();
    let mut random = fastrand::Rng::with_seed(0);
    let rank = sides.len();
    let input = writer.input("x", DType::F32, &[&[1, inputs], sides].concat());
    let shape = [vec![outputs, inputs / groups], vec![size; rank]].concat();
    let values: Vec<_> = (0..shape.iter().product()).map(|_: i64| random.f32() - 0.5).collect();
    let weights = writer.floats(&shape, &values);
    let pads = vec![size / 2; 2 * rank];
    let strides = vec![stride; rank];
    let attributes = [("pads", Ints(&pads)), ("strides", Ints(&strides)), ("group", Int(groups))];
    let output = writer.node("Conv", &[&input, &weights], attributes);
    writer.output(&output);
    writer.finish(17)
}

fn main() -> edge_engine::Result<()> {
    let peak = peak_gflops(kernels())?;
    println!("{} kernels, peak {peak:.1} GFLOP/s\n{:18}{:15}       us  of peak", kernels().name(), "layer", "kernel");
    for (name, layer) in LAYERS {
        let model = Options::default().kernels(kernels().name()).from_owned(model(layer))?;
        let steps = model.steps();
        let mut session = model.session(&Pool::single_threaded())?;
        let index = steps.iter().position(|step| step.kind == "conv").expect("the layer is a convolution");
        fill_inputs(&mut session);
        let mut seconds = f64::INFINITY;
        session.record(1, true)?;
        best_time(0.3, || {
            let step = session.run().ok().and(session.recorded(0)).map(|record| record.steps[index]);
            seconds = step.map_or(seconds, |time| seconds.min(time.as_secs_f64()));
        });
        let share = 2.0 * steps[index].multiply_adds as f64 / seconds / 1e7 / peak;
        println!("{name:18}{:15}{:9.1} {share:7.0}%", steps[index].kernel, seconds * 1e6);
    }
    Ok(())
}
