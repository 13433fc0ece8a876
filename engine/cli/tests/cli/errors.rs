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
    folder.assert_error("run model.onnx --input double.npy", &["takes float32", "float64"]);
    folder.assert_error("bench model.onnx", &["without a size", "--shape image="]);
}

#[test]
fn unsupported_operators_are_listed_at_once() {
    let folder = Folder::new();
    let mut w = Writer::default();
    let first = node!(w, "Multigrid", [w.input("x", DType::F32, &[2, 2])]);
    let second = node!(w, "TfIdfVectorizer", [first]);
    folder.write("odd.onnx", finish(w, &[&second]));
    folder.assert_error("inspect odd.onnx", &["Multigrid", "TfIdfVectorizer", &first, &second]);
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

#[test]
fn a_file_that_is_cut_short_is_called_so() {
    let folder = Folder::new();
    folder.write_npy("x.npy", &[1, 3, 8, 8], |_| 0f32);
    let noise = image::RgbImage::from_fn(64, 64, |x, y| [(x * y) as u8, (x * 37) as u8, (y * 91) as u8].into());
    noise.save(folder.path("x.jpg")).unwrap();
    for name in ["x.npy", "x.jpg"] {
        let whole = std::fs::read(folder.path(name)).unwrap();
        let command = format!("run model.onnx --std 1 --input {name}");
        for length in [20, whole.len() / 2, whole.len() - 4] {
            folder.write(name, &whole[..length]);
            folder.assert_error(&command, &[name, "cut short"]);
        }
        // Phones put a video there.
        folder.write(name, [&whole[..], b"more"].concat());
        folder.output(&command);
    }
}

#[test]
fn an_option_is_not_dropped_for_a_second_of_its_kind() {
    let folder = Folder::new();
    folder.assert_error("inspect model.onnx --shape 1x3x8x8 --shape image=2x3x8x8", &["--shape", "twice", "image"]);
    folder.assert_error("inspect model.onnx --capacity a=1 --capacity a=2", &["--capacity", "twice"]);
    folder.assert_error("compile model.onnx -o m.edge --metadata a=1 --metadata a=2", &["--metadata", "twice"]);
}

#[test]
fn a_photo_needs_a_scale_and_a_fit_is_none() {
    let folder = Folder::new();
    folder.write_photo("a.png", [10, 20, 30]);
    folder.output("compile model.onnx -o m.edge --shape 1x3x8x8 --fit crop");
    for model in ["model.onnx", "model.onnx --bgr", "m.edge"] {
        folder.assert_error(&format!("run {model} --input a.png"), &["scale of its pixels", "--std 255"]);
    }
    let image = &folder.json("inspect m.edge")["inputs"][0]["image"];
    assert!(image["fit"] == "crop" && image["std"].is_null(), "{image}");
    folder.output("run m.edge --input a.png --std 1 --output-dir .");
    assert_eq!(folder.read_npy("output_0.npy"), [10.0, 20.0, 30.0]);
}

#[test]
fn a_gate_fails_though_nobody_reads_the_report() {
    let folder = Folder::new();
    for (gate, status) in [("--max-memory 1", 1), ("", 0)] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = folder.command(&format!("bench model.onnx --shape 1x3x8x8 --runs 1 {gate}"));
        assert_eq!(command.stdout(writer).output().unwrap().status.code(), Some(status));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_compile_that_is_killed_as_it_writes_leaves_nothing() {
    let folder = Folder::new();
    let compile = folder.command("compile model.onnx -o m.edge --shape 1x3x8x8");
    // The limit on a file's size ends the process with a signal.
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"ulimit -f 1; ulimit -c 0; exec "$@""#, "sh"])
        .arg(compile.get_program())
        .args(compile.get_args());
    assert_eq!(limited.current_dir(&folder.0).output().unwrap().status.code(), None);
    assert_eq!(std::fs::read_dir(&folder.0).unwrap().count(), 1);
}
