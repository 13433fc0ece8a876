//! `edge-run check`.

use std::collections::BTreeSet;

use edge_tests::*;
use serde_json::Value;

use crate::Folder;

/// Three layers, the second of which gives 400 times its input's sum over 16 channels.
fn write_amplifier(folder: &Folder, gain: f64) {
    let mut w = Writer::default();
    let mut x = w.input("x", DType::F32, &[1, 16, 6, 6]);
    for (name, weight) in [("first", gain), ("second", 400.0), ("third", 0.001)] {
        let weights = Tensor::from_fn(&[16, 16, 1, 1], |_| weight).store(&mut w);
        x = node!(w, "Conv", [x, weights]);
        w.graph.node.last_mut().unwrap().name = name.into();
    }
    folder.write("amplifier.onnx", finish(w, &[&x]));
}

#[test]
fn a_sound_model_passes_with_each_step_compared() {
    let folder = Folder::new();
    write_amplifier(&folder, 0.01);
    let report = folder.json("check amplifier.onnx --precision fp16");
    assert_eq!((&report["passed"], &report["first"]), (&Value::Bool(true), &Value::Null));
    let inspected = folder.json("inspect amplifier.onnx --precision fp16");
    let steps = report["steps"].as_array().unwrap();
    for step in steps {
        let same = &inspected["steps"][step["step"].as_u64().unwrap() as usize];
        assert_eq!((&step["nodes"], &step["kernel"]), (&same["nodes"], &same["kernel"]));
        assert!((1e-5..3e-3).contains(&step["error"].as_f64().unwrap()), "{step}");
    }
    assert!(["first", "second", "third"].iter().all(|name| steps.iter().any(|step| step["nodes"][0] == *name)));
}

#[test]
fn the_step_that_overflows_is_named() {
    let folder = Folder::new();
    write_amplifier(&folder, 30.0);
    folder.output("check amplifier.onnx");
    folder.assert_error("check amplifier.onnx --precision fp16", &["[\"second\"]", "saturates", "--keep-fp32"]);
    let (status, output, _) = folder.edge_run("check amplifier.onnx --precision fp16 --json");
    let report: Value = serde_json::from_str(&output).unwrap();
    assert_eq!((status, &report["passed"]), (Some(1), &Value::Bool(false)));
    assert!(report["first"]["nodes"][0] == "second" && report["first"]["saturated"].as_u64() > Some(0), "{report}");
    folder.output("check amplifier.onnx --precision fp16 --keep-fp32 second --keep-fp32 third");
}

#[test]
fn the_step_that_cancels_its_digits_is_named() {
    let folder = Folder::new();
    let mut w = Writer::default();
    let x = w.input("x", DType::F32, &[1, 16, 6, 6]);
    let mut layer = |x: &str, name: &str, bias: f32| {
        let weights = Tensor::from_fn(&[16, 16, 1, 1], |at| f64::from(u8::from(at[0] == at[1]))).store(&mut w);
        let y = node!(w, "Conv", [x, weights, w.floats(&[16], &[bias; 16])]);
        w.graph.node.last_mut().unwrap().name = name.into();
        y
    };
    let raised = layer(&x, "raise", 1024.0);
    let lowered = layer(&raised, "lower", -1024.0);
    let y = layer(&lowered, "last", 0.0);
    folder.write("cancels.onnx", finish(w, &[&y]));
    folder.assert_error("check cancels.onnx --precision fp16", &["[\"lower\"]", "the error grows"]);
}

#[test]
fn a_range_of_batches_is_checked_and_a_compiled_file_is_refused() {
    let folder = Folder::new();
    assert_eq!(folder.json("check model.onnx --shape 1..3x3x8x8")["passed"], true);
    folder.output("compile model.onnx -o model.edge --shape 1x3x8x8");
    folder.assert_error("check model.edge", &["is compiled", "help: check the ONNX model"]);
    folder.assert_error("check --sm 62", &["--device cuda"]);
    folder.assert_error("check --shape 1x3", &["name a model"]);
}

#[test]
fn the_built_in_layers_reach_every_kernel_that_the_samples_do() {
    let report = Folder::new().json("check --device cpu");
    assert_eq!(report["passed"], true);
    let reached: BTreeSet<_> =
        report["kernels"].as_array().unwrap().iter().filter_map(|row| row["kernel"].as_str()).collect();
    let files = [samples::sampler(), samples::newer_features(), samples::detector().0];
    let steps = files.iter().flat_map(|file| open(file).unwrap().steps()).filter(|step| step.kind != "control");
    let others = ["small-groups", "dot-products", "planar-conv", "planar-pool", "lookup", "float64-gemm"];
    for kernel in steps.map(|step| step.kernel).chain(others).chain(["attention", "chain", "winograd-strided"]) {
        assert!(reached.contains(kernel), "{kernel} is not among {reached:?}");
    }
}
