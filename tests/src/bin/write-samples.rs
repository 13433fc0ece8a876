//! Writes the sample detector with frames for it, the fuzzers' seeds, format fixtures and other samples into a folder.

use std::error::Error;
use std::fs;
use std::path::PathBuf;

use edge_compiler::onnx::proto;
use edge_engine::{DetectionOptions, Head, Options};
use edge_runtime::ImageRequest;
use edge_tests::{fuzz, run_at, samples, session};
use prost::Message;

/// Three NV12 frames of 256x128, with none, one and two bright squares.
fn frames() -> Vec<u8> {
    let squares = [(64, 32, 235), (192, 64, 213)];
    let frame = |count: usize| {
        let mut pixels = [vec![16; 256 * 128], vec![128; 256 * 64]].concat();
        for &(x, y, level) in &squares[..count] {
            (y..y + 32).for_each(|y| pixels[y * 256 + x..][..32].fill(level));
        }
        pixels
    };
    (0..3).flat_map(frame).collect()
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(std::env::args().nth(1).ok_or("usage: write-samples FOLDER")?);
    for (name, seeds) in [("onnx", fuzz::onnx_seeds()), ("edge", fuzz::edge_seeds())] {
        fs::create_dir_all(folder.join(name))?;
        seeds
            .iter()
            .enumerate()
            .try_for_each(|(index, seed)| fs::write(folder.join(name).join(index.to_string()), seed))?;
    }
    let (detector, options) = samples::detector();
    fs::write(folder.join("detector.onnx"), detector)?;
    let mut rows = DetectionOptions::default();
    rows.head = Head::Rows;
    options.detections(rows).compile(folder.join("detector.onnx"), folder.join("detector.edge"))?;
    fs::write(folder.join("classifier.onnx"), samples::classifier())?;
    let options = Options::default().shape("x", &[1, 3, 8, 8]).image_request("x", ImageRequest::scale(0.0, 255.0));
    options.labels(["dark", "bright"]).compile(folder.join("classifier.onnx"), folder.join("classifier.edge"))?;
    let (any_size, options) = samples::any_size(3);
    fs::write(folder.join("any-size.onnx"), any_size)?;
    options.raw_pixels(true).compile(folder.join("any-size.onnx"), folder.join("any-size.edge"))?;
    let (decoder, options) = samples::decoder();
    fs::write(folder.join("decoder.onnx"), decoder)?;
    options.compile(folder.join("decoder.onnx"), folder.join("decoder.edge"))?;
    fs::write(folder.join("yolo.onnx"), samples::stock_yolo())?;
    Options::default().detections(Default::default()).compile(folder.join("yolo.onnx"), folder.join("yolo.edge"))?;
    fs::write(folder.join("frames.nv12"), frames())?;
    let padded: Vec<_> = frames().chunks(256).flat_map(|line| [line, &[255; 64]].concat()).collect();
    fs::write(folder.join("padded.nv12"), padded)?;
    fs::write(folder.join("layer.onnx"), samples::square_layer())?;
    fs::write(folder.join("language.onnx"), samples::uniform_layer(0.25))?;

    let mut hostile = proto::Model::decode(&samples::sampler()[..])?;
    hostile.graph.iter_mut().for_each(|graph| graph.node[0].name = "<script>document.body.remove()</script>".into());
    fs::write(folder.join("hostile.onnx"), hostile.encode_to_vec())?;

    // A fixture carries its own expected outputs.
    let plain = |onnx| (onnx, Options::default());
    let fixtures = [
        ("sampler", plain(samples::sampler())),
        ("features", plain(samples::newer_features())),
        ("factors", plain(samples::integer_factors())),
        ("sizes", samples::any_size(16)),
        ("loop", samples::recurrent_attention()),
    ];
    for (name, (onnx, options)) in fixtures {
        let outputs = run_at(&mut session(&options.from_owned(onnx.clone())?, 1), &[&samples::sampler_input()])?;
        let mut options = options.board("jetson-tx2");
        for (index, output) in outputs.iter().enumerate() {
            options = options.metadata(&format!("output {index}"), &format!("{:?}", output.floats()));
        }
        let path = folder.join(name).with_extension("onnx");
        fs::write(&path, onnx)?;
        options.compile(&path, path.with_extension("edge"))?;
    }
    Ok(())
}
