//! Times single layers on one core, as a share of its measured multiply-add peak: `kernels [--kernels NAME]`.
//!
//! Work is counted by each layer's definition, so Winograd can pass 100%.

use edge_benches::{LAYERS, Layer, best_time, fill_inputs, kernels, peak_gflops};
use edge_compiler::onnx::Attribute::{Int, Ints};
use edge_compiler::onnx::Writer;
use edge_engine::{Options, Pool};
use edge_vocabulary::DType;

fn model(&Layer { sides, inputs, outputs, size, stride, groups, .. }: &Layer) -> Vec<u8> {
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
    for layer in &LAYERS {
        let name = layer.name;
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
