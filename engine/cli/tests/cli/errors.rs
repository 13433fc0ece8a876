use crate::*;

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let folder = Folder::new();
    let whole = samples::sampler();
    let files: [(&[u8], &str); 5] = [
        (b"", "empty"),
        (&whole[..whole.len() / 2], "cut"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"<!DOCTYPE html>\n<html></html>", "HTML"),
        (b"PK\x03\x04 archive/data.pkl", "PyTorch"),
    ];
    for (contents, cause) in files {
        folder.write("bad.onnx", contents);
        folder.assert_error("bench bad.onnx", &["bad.onnx", cause]);
    }
    folder.assert_error("inspect missing.onnx", &["cannot open", "missing.onnx"]);
}

#[test]
fn a_wrong_input_is_told_apart_by_name_shape_and_type() {
    let folder = Folder::new();
    folder.write_npy("right.npy", &[1, 3, 8, 8], |_| 0f32);
    folder.write_npy("wide.npy", &[1, 3, 8, 9], |_| 0f32);
    folder.write_npy("bytes.npy", &[1, 3, 8, 8], |_| 0u8);
    folder.write_npy("double.npy", &[1, 3, 8, 8], |_| 0f64);
    folder.assert_error("run model.onnx --input picture=right.npy", &["no input \"picture\"", "image"]);
    folder.assert_error("run model.onnx --input wide.npy", &["image", "9"]);
    folder.assert_error("run model.onnx --input bytes.npy", &["takes float32", "uint8"]);
    folder.assert_error("run model.onnx --input double.npy", &["float64", "astype"]);
    folder.assert_error("bench model.onnx", &["without a size", "--shape image="]);
}

#[test]
fn unsupported_operators_are_listed_at_once() {
    let (folder, mut w) = (Folder::new(), Writer::default());
    let first = node!(w, "Det", [w.input("x", DType::F32, &[2, 2])]);
    let second = node!(w, "Bernoulli", [first]);
    folder.write("odd.onnx", finish(w, &[&second]));
    folder.assert_error("inspect odd.onnx", &["Det", "Bernoulli", &first, &second]);
}

#[test]
fn wrong_usage_has_status_two() {
    for arguments in ["run", "bench --threads 0", "bench --kernels mmx", "bench --shape x=3by4", "bench --mean 1,2"] {
        assert_eq!(Folder::new().edge_run(arguments).0, Some(2), "{arguments}");
    }
}

#[test]
fn a_failed_compile_leaves_the_old_file() {
    let folder = Folder::new();
    folder.write("m.edge", "old");
    folder.assert_error("compile model.onnx -o m.edge", &["without a size"]);
    folder.assert_error("compile model.onnx -o m.edge --shape 1x3x8x8 --board pi", &["raspberry-pi-5"]);
    folder.assert_error("compile model.onnx -o model.onnx --shape 1x3x8x8", &["the model itself"]);
    assert_eq!(std::fs::read(folder.path("m.edge")).unwrap(), b"old");
}
