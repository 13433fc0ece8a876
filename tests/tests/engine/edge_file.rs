//! The `.edge` file.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use edge_engine::{Device, ErrorKind, Model, Options, Pool, Precision};
use edge_tests::*;
use tempfile::TempDir;

fn compile(folder: &TempDir, name: &str, file: &[u8], options: &Options) -> PathBuf {
    let onnx = folder.path().join("model.onnx");
    let edge = folder.path().join(name);
    fs::write(&onnx, file).unwrap();
    options.compile(onnx, &edge).unwrap();
    edge
}

fn outputs(model: &Model) -> Vec<Tensor> {
    run(&mut session(model, 1), &[&samples::sampler_input()]).unwrap()
}

#[test]
fn a_file_gives_the_same_bytes_as_its_source_with_its_weights_in_place() {
    let folder = TempDir::new().unwrap();
    let source = samples::sampler();
    let path = compile(&folder, "a.edge", &source, &Options::default());
    let model = Model::open(&path).unwrap();
    assert_eq!(outputs(&model), outputs(&open(&source).unwrap()));
    assert_eq!((model.memory_need(1).weights_copied_bytes, Model::check(&path).unwrap().repacked_bytes), (0, 0));
    assert_eq!(fs::read(&path).unwrap(), fs::read(compile(&folder, "b.edge", &source, &Options::default())).unwrap());

    let copied = Options::default().copy_weights(true).open(&path).unwrap();
    drop(model);
    fs::write(&path, "overwritten").unwrap();
    assert_eq!(outputs(&copied), outputs(&open(&source).unwrap()));
}

#[test]
fn weights_for_another_processor_are_repacked_and_counted() {
    let folder = TempDir::new().unwrap();
    let source = samples::sampler();
    let path = compile(&folder, "pi.edge", &source, &Options::default().board("raspberry-pi-5"));
    let portable = Options::default().kernels("portable");
    let model = portable.open(&path).unwrap();
    assert!(model.memory_need(1).weights_copied_bytes > 0);
    assert_eq!(model.memory_need(1).weights_copied_bytes, portable.check(&path).unwrap().repacked_bytes);
    assert_eq!(outputs(&model), outputs(&portable.from_owned(source).unwrap()));
}

/// Its two layers' weights have the same bytes for some processors, and other shapes.
fn equal_weights() -> Vec<u8> {
    let mut w = writer_for(&[&samples::sampler_input()]);
    let mut layer = |shape: [usize; 4], window: usize| {
        let x = node!(w, "Reshape", ["x0", w.integers(&signed(&shape))]);
        let x = node!(w, "Transpose", [x], perm = Ints(&[0, 3, 1, 2]));
        node!(w, "Conv", [x, Tensor::from_fn(&[3, shape[3], window, window], |_| 0.125).store(&mut w)])
    };
    let outputs = [layer([1, 4, 8, 288], 1), layer([1, 32, 36, 8], 6)];
    finish(w, &[&outputs[0], &outputs[1]])
}

#[test]
fn a_file_from_every_set_of_kernels_runs_on_every_other() {
    let sources = [(samples::sampler(), None), (equal_weights(), None), (equal_weights(), Some(Precision::Fp16))];
    for (source, precision) in sources {
        let expected = outputs(&open(&source).unwrap());
        for maker in KernelSet::ALL {
            let file = compiled_for(maker, &source, precision);
            for runner in KernelSet::available() {
                let model = Options::default().kernels(runner.name()).from_owned(file.clone()).unwrap();
                for (got, wanted) in outputs(&model).iter().zip(&expected) {
                    got.assert_near(wanted, if precision.is_some() { 2e-3 } else { 1e-4 }, (maker, runner));
                }
            }
        }
    }
}

#[test]
fn a_file_names_the_features_that_it_needs() {
    let file = compiled_for(KernelSet::Neon, &samples::newer_features(), None);
    let (mut program, stored) = edge_plan::file::read(&file, file.len()).unwrap();
    for feature in ["step Map", "type float64", "type uint16", "kept subnormals"] {
        assert!(program.features.iter().any(|own| own == feature), "{:?} lacks {feature}", program.features);
    }
    program.features.push("time travel".into());
    let mut newer = Vec::new();
    edge_plan::file::write(&program, &file[stored.range], &mut newer).unwrap();
    assert_refused(open(&newer), &["time travel", "update the runtime"]);
}

/// Its plans need not even be readable.
#[test]
fn a_newer_kind_of_step_is_refused_by_its_name() {
    let feature = b"step Teleport";
    let plan_with_an_unknown_step = [0x1a, 5, 0x32, 3, 0xa2, 0x06, 0];
    let program = [&plan_with_an_unknown_step[..], &[0x3a, feature.len() as u8], feature].concat();
    assert_refused(open(&fuzz::edge_file(&program, &[])), &["step Teleport", "update the runtime"]);
    assert_refused(open(&fuzz::edge_file(&plan_with_an_unknown_step, &[])), &["the kind of a step is unknown"]);
}

#[test]
fn code_for_a_gpu_is_loaded_only_for_a_caller_who_names_the_device() {
    let file = compiled_for(KernelSet::Neon, &samples::uniform_layer(1.0), None);
    let (mut program, stored) = edge_plan::file::read(&file, file.len()).unwrap();
    program.gpu = Some(edge_plan::GpuCode { ptx: "no code".into(), ..Default::default() });
    let path = tempfile::NamedTempFile::new().unwrap();
    edge_plan::file::write(&program, &file[stored.range], path.as_file()).unwrap();
    assert_refused(Model::open(&path), &["machine code", "--device cuda"]);
    assert_refused(open(&fs::read(&path).unwrap()), &["machine code"]);
    let described = Options::default().describe(path.path()).unwrap();
    assert_eq!((described.device(), described.steps().len()), (Device::Cuda, 1));
    assert_refused(described.session(&Pool::single_threaded()), &["only to be described"]);
}

#[test]
fn a_file_carries_its_preprocessing_and_metadata() {
    let folder = TempDir::new().unwrap();
    let (source, options) = samples::detector();
    let path = compile(&folder, "detector.edge", &source, &options);
    let model = Model::open(&path).unwrap();
    assert_eq!(model.inputs()[0].image.unwrap().std, [255.0; 3]);
    assert_eq!(model.metadata().collect::<Vec<_>>(), [("finds", "bright squares")]);
    assert_refused(options.open(&path), &["compiled already"]);
    assert_refused(Options::default().shape("images", &[2, 3, 64, 64]).open(&path), &["[1, 3, 64, 64]"]);
}

#[test]
fn the_sampler_has_every_kind_of_step() {
    let steps = open(&samples::sampler()).unwrap().steps();
    let kernels: BTreeSet<_> = steps.iter().flat_map(|step| [step.kind, step.kernel]).collect();
    let kinds = "matmul pool elementwise reduce softmax normalize resize scatter topk nonzero nms scan sample control";
    crate::assert_reached(&kernels, &kinds.split(' ').collect::<Vec<_>>());
    crate::assert_reached(
        &kernels,
        &["winograd-2x2", "winograd-4x4", "depthwise", "packed-gemm", "interleave", "lookup", "int8-depthwise"],
    );
}

#[test]
fn damage_is_found() {
    let folder = TempDir::new().unwrap();
    let whole = fs::read(compile(&folder, "a.edge", &samples::sampler(), &Options::default())).unwrap();
    let flipped = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] ^= 2;
        bytes
    };
    assert_refused(open(&flipped(100)), &["checksum of its plan"]);
    assert_refused(open(&whole[..whole.len() - 1]), &["cut short"]);
    assert_refused(open(&whole[..20]), &["cut short"]);
    fs::write(folder.path().join("newer.edge"), flipped(9)).unwrap();
    assert_eq!(Model::check(folder.path().join("newer.edge")).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_failed_compile_leaves_the_old_file_and_nothing_else() {
    let folder = TempDir::new().unwrap();
    let path = compile(&folder, "a.edge", &samples::sampler(), &Options::default());
    let onnx = folder.path().join("model.onnx");
    let before = fs::read(&path).unwrap();
    assert_refused(Options::default().board("toaster").compile(&onnx, &path), &["raspberry-pi-5"]);
    assert_refused(Options::default().compile(&onnx, &onnx), &["the model itself"]);
    assert_refused(Options::default().compile(&onnx, folder.path()), &["not a regular file"]);
    assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (before, 2));
}

#[test]
fn a_model_is_swapped_while_frames_run() {
    let folder = TempDir::new().unwrap();
    let x = Tensor::from_fn(&[1, 64], |_| 1.0);
    let publish = |version: f64| {
        let mut w = writer_for(&[&x]);
        let y = node!(w, "MatMul", ["x0", Tensor::from_fn(&[64, 64], |_| version / 64.0).store(&mut w)]);
        compile(&folder, "live.edge", &finish(w, &[&y]), &Options::default())
    };
    let path = publish(1.0);
    let done = AtomicBool::new(false);
    let mut first = session(&Model::open(&path).unwrap(), 2);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (2..=10).for_each(|version| drop(publish(version.into())));
            done.store(true, SeqCst);
        });
        let mut seen = 1.0;
        let mut was_done = false;
        while !was_done {
            was_done = done.load(SeqCst);
            assert_eq!(run(&mut first, &[&x]).unwrap()[0].values, [1.0; 64]);
            let latest =
                run(&mut session(&Options::default().check_weights(true).open(&path).unwrap(), 1), &[&x]).unwrap();
            assert!(latest[0].values[0] >= seen);
            seen = latest[0].values[0];
        }
        assert_eq!(seen, 10.0);
    });
}
