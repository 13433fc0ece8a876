//! Files that earlier releases stored. Each carries, as metadata, the outputs that its own release gave.

use edge_engine::{Device, Fit, Model, Options, include_model};
use edge_tests::*;

#[track_caller]
fn assert_as_stored(model: &Model, outputs: &[Tensor], tolerance: f64) {
    assert_eq!(outputs.len(), model.metadata().count());
    for (output, (key, text)) in outputs.iter().zip(model.metadata()) {
        let numbers = text.trim_matches(['[', ']']).split(", ");
        let values = numbers.map(|value| value.parse::<f32>().unwrap().into()).collect();
        output.assert_near(&Tensor { shape: output.shape.clone(), values }, tolerance, key);
    }
}

fn outputs(model: &Model) -> Vec<Tensor> {
    run_at(&mut session(model, 1), &[&samples::sampler_input()]).unwrap()
}

#[test]
fn the_sampler_of_each_version_still_runs() {
    let fixtures = [
        (1, include_model!("../../fixtures/version-1.edge")),
        (2, include_model!("../../fixtures/version-2.edge")),
        (2, include_model!("../../fixtures/version-2-features.edge")),
        (2, include_model!("../../fixtures/version-2-chain.edge")),
        (2, include_model!("../../fixtures/version-2-factors.edge")),
        (2, include_model!("../../fixtures/version-2-sizes.edge")),
        (2, include_model!("../../fixtures/version-2-loop.edge")),
    ];
    for (version, bytes) in fixtures {
        assert_eq!(bytes[8], version);
        let model = Options::default().check_weights(true).from_static(bytes).unwrap();
        assert!(model.memory_need(1).weights_mapped_bytes > 0);
        assert_as_stored(&model, &outputs(&model), 1e-4);
    }
}

#[test]
fn a_detector_of_version_2_keeps_its_labels_and_its_fit() {
    let model = Model::from_static(include_model!("../../fixtures/version-2-detections.edge")).unwrap();
    let image = model.inputs()[0].image.unwrap();
    assert_eq!((image.fit, image.antialias, image.border), (Fit::TopLeft, true, 7));
    let mut session = session(&model, 1);
    session.run().unwrap();
    let found: Vec<_> = session.detections().unwrap().map(|own| (&*model.labels()[own.class], own.corners)).collect();
    assert_eq!(found, [("cat", [8.0, 24.0, 24.0, 40.0])]);
}

const BATCHES: &[u8] = include_model!("../../fixtures/version-1-batches.edge");

/// The stored outputs are those of the portable kernels.
#[test]
fn files_of_version_1_give_the_same_bytes() {
    let fixtures = [
        (include_model!("../../fixtures/version-1-fp16.edge"), 5e-3),
        (include_model!("../../fixtures/version-1-int8.edge"), 0.0),
        (include_model!("../../fixtures/version-1-counts.edge"), 1e-4),
        (BATCHES, 1e-4),
    ];
    for (bytes, tolerance) in fixtures {
        for set in KernelSet::available() {
            let model = Options::default().kernels(set.name()).from_static(bytes).unwrap();
            assert_as_stored(&model, &outputs(&model), if set == KernelSet::Portable { 0.0 } else { tolerance });
        }
    }
}

#[test]
fn a_file_of_version_1_runs_every_batch_of_its_range() {
    let model = Options::default().from_static(BATCHES).unwrap();
    let mut session = session(&model, 2);
    let single = samples::sampler_input();
    for batch in 1..=3 {
        session.set_batch(batch).unwrap();
        let input = Tensor { shape: vec![batch, 16, 24, 24], values: single.values.repeat(batch) };
        let output = run(&mut session, &[&input]).unwrap().remove(0);
        assert_eq!(output.shape, [batch, 6]);
        for row in output.values.chunks(6) {
            assert_as_stored(&model, &[Tensor { shape: vec![6], values: row.into() }], 1e-4);
        }
    }
}

/// The stand-in for an Orin compiled it, so no real driver takes its code.
const FOR_THE_STAND_IN: &[u8] = include_model!("../../fixtures/version-1-cuda-stand-in.edge");

#[test]
fn a_gpu_file_of_version_1_keeps_its_launches() {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, FOR_THE_STAND_IN).unwrap();
    let steps = Options::default().describe(path.path()).unwrap().steps();
    assert!(steps.iter().all(|step| step.device == "cuda"));
    assert!(steps.iter().any(|step| step.kernel == "cuda-depthwise"));
}

#[test]
#[ignore = "needs the stand-in driver of an Orin"]
fn a_gpu_file_of_version_1_gives_the_same_bytes() {
    let model = Options::default().device(Device::Cuda).from_static(FOR_THE_STAND_IN).unwrap();
    assert_as_stored(&model, &outputs(&model), 0.0);
}
