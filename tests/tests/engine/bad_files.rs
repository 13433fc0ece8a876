//! Files that are not what they should be.

use std::fs;

use edge_compiler::onnx::proto;
use edge_engine::{ErrorKind, Model};
use edge_tests::*;
use prost::Message;

#[test]
fn the_usual_impostors_are_named() {
    let whole = samples::sampler();
    let files: [(&[u8], &str); 6] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "git lfs pull"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "HTML"),
        (b"PK\x03\x04archive/data.pkl", "PyTorch checkpoint"),
        (b"hello", "not an ONNX model"),
        (&whole[..whole.len() / 2], "cut short"),
    ];
    files.into_iter().for_each(|(file, cause)| assert_refused(open(file), &[cause]));
    assert_eq!(Model::open("no such file").unwrap_err().kind(), ErrorKind::Io);
    assert_refused(Model::open("."), &["folder"]);
}

#[test]
fn external_data_is_read_only_from_the_model_s_folder() {
    let outer = tempfile::tempdir().unwrap();
    let folder = outer.path().join("model");
    let secret = outer.path().join("secret");
    fs::create_dir(&folder).unwrap();
    for path in [&secret, &folder.join("weights")] {
        fs::write(path, 2.5f32.to_le_bytes()).unwrap();
    }
    let with_location = |location: &str| {
        let mut w = Writer::default();
        let y = node!(w, "Neg", [w.floats(&[1], &[])]);
        let tensor = &mut w.graph.initializer[0];
        tensor.data_location = 1;
        tensor.external_data = vec![proto::Entry { key: "location".into(), value: location.into() }];
        fs::write(folder.join("model.onnx"), finish(w, &[&y])).unwrap();
        Model::open(folder.join("model.onnx"))
    };
    assert_eq!(run(&mut session(&with_location("weights").unwrap(), 1), &[]).unwrap()[0].values, [-2.5]);
    assert_refused(with_location("missing"), &["beside the model"]);
    assert_refused(with_location("../secret"), &["outside"]);
    assert_refused(with_location(secret.to_str().unwrap()), &["outside"]);
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&secret, folder.join("link")).unwrap();
        assert_refused(with_location("link"), &["outside"]);
    }
}

#[test]
fn limits_are_enforced() {
    let mut w = Writer::default();
    let y = node!(w, "Relu", [w.input("x", DType::F32, &[1; 11])]);
    assert_refused(open(&finish(w, &[&y])), &["rank 11", "limit"]);

    let mut w = writer_for(&[&Tensor::from_fn(&[1], |_| 0.0)]);
    let y = node!(w, "Again", ["x0"]);
    let input = vec!["x0".into()];
    let output = vec![y.clone()];
    let node = w.graph.node.clone();
    w.output(&y);
    let mut model = w.model(OPSET);
    model.functions.push(proto::Function { name: "Again".into(), input, output, node, ..Default::default() });
    assert_refused(open(&model.encode_to_vec()), &["nest past the limit"]);

    model.graph.as_mut().unwrap().node = vec![proto::Node::default(); edge_plan::limits::MAX_NODES + 1];
    assert_refused(open(&model.encode_to_vec()), &["limit of 500000 nodes"]);
}

/// Damages each seed's first bytes, where its structure is, and tells how many still opened.
fn damage(seeds: &[Vec<u8>], count: u64, try_file: fn(&[u8]) -> bool) -> usize {
    let opened = cases(count).filter(|&case| {
        let mut random = Rng::with_seed(case);
        let mut bytes = seeds[random.usize(..seeds.len())].clone();
        let structure = if random.bool() { bytes.len() } else { bytes.len().min(3000) };
        match random.u8(..8) {
            0 => bytes.truncate(random.usize(..bytes.len())),
            flips => (0..flips.div_ceil(3)).for_each(|_| bytes[random.usize(..structure)] ^= 1 << random.u8(..8)),
        }
        std::panic::catch_unwind(|| try_file(&bytes)).unwrap_or_else(|_| panic!("case {case} panicked"))
    });
    opened.count()
}

#[test]
fn damaged_onnx_files_end_in_a_result_or_an_error() {
    assert!(damage(&fuzz::onnx_seeds(), 2000, fuzz::any_file) > 0);
}

#[test]
fn damaged_plans_with_a_good_checksum_end_in_a_result_or_an_error() {
    let seeds = fuzz::edge_seeds();
    assert!(seeds.iter().all(|seed| fuzz::edge_contents(seed)));
    assert!(damage(&seeds, 3000, fuzz::edge_contents) > 0);
}
