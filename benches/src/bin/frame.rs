//! Times a 1080p NV12 frame becoming a 640x640 letterboxed input: `frame FRAME.nv12 RESULT.f32 [--kernels NAME]`.
//! Prints milliseconds. `benches/frame.py` runs it beside OpenCV.

use edge_benches::{best_time, kernels};
use edge_compiler::onnx::Writer;
use edge_engine::{Fit, Frame, ImageOptions, Options, PixelFormat, Pool};
use edge_vocabulary::DType;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, source, result, ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: frame FRAME.nv12 RESULT.f32".into());
    };
    let mut writer = Writer::default();
    let mut image = ImageOptions::default();
    let input = writer.input("x", DType::F32, &[1, 3, 640, 640]);
    writer.output(&input);
    image.std = [255.0; 3];
    image.fit = Fit::Letterbox;
    let model = Options::default().kernels(kernels().name()).image("x", image).from_owned(writer.finish(17))?;

    let pixels = std::fs::read(source)?;
    let mut session = model.session(&Pool::single_threaded())?;
    let frame = Frame::packed(PixelFormat::Nv12, 1920, 1080, &pixels)?;
    let mut input = session.input(0)?;
    input.fill_from(&frame)?;
    println!("{}", best_time(0.5, || _ = input.fill_from(&frame)) * 1e3);
    Ok(std::fs::write(result, input.as_mut_bytes())?)
}
