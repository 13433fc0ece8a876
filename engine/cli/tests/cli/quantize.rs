use crate::*;

/// `net.onnx` convolves the sum of its inputs.
fn with_network(inputs: &[&str]) -> Folder {
    let mut w = Writer::default();
    let folder = Folder::new();
    let inputs: Vec<_> = inputs.iter().map(|name| w.input(name, DType::F32, &[-1, 3, 8, 8])).collect();
    let sum = w.node("Sum", &inputs.iter().map(String::as_str).collect::<Vec<_>>(), []);
    let y = node!(w, "Conv", [sum, Tensor::random(&mut Rng::with_seed(0), &[8, 3, 8, 8], 0.1).store(&mut w)]);
    folder.write("net.onnx", finish(w, &[&y]));
    folder
}

#[test]
fn a_folder_of_photos_is_enough_and_the_file_remembers_their_preprocessing() {
    let folder = with_network(&["image"]);
    std::fs::create_dir_all(folder.path("photos/class")).unwrap();
    folder.write_photo("photos/a.PNG", [0, 100, 255]);
    folder.write_photo("photos/class/b.JPEG", [200, 10, 90]);
    ["notes.txt", "._a.PNG"].iter().for_each(|name| folder.write(&format!("photos/{name}"), "text"));
    let report = folder.json("quantize net.onnx --calibration photos -o int8.onnx --mean 128 --std 64,32,16 --bgr");
    assert_eq!([&report["samples"], &report["skipped_files"], &report["outputs"][0]["same_shapes"]], [2, 2, 2]);
    assert!(report["outputs"][0]["error"].as_f64().unwrap() < 0.05, "{report}");

    let described = folder.json("inspect int8.onnx --shape 1x3x8x8");
    let image = &described["inputs"][0]["image"];
    assert!(described["precision"] == "int8" && image["std"][1] == 32.0 && image["bgr"] == true, "{described}");
    folder.assert_error("quantize net.onnx --calibration photos -o unscaled.onnx", &["scale of its pixels"]);
    assert!(!folder.path("unscaled.onnx").exists());
    let text = folder.output("quantize net.onnx --calibration photos -o int8.onnx --std 1");
    assert!(
        ["skipped 2 other files", "size ", "latency ", "quantized    1 of 1 layer"]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
fn each_of_several_inputs_has_a_subfolder() {
    let folder = with_network(&["left", "right:0"]);
    let command = "quantize net.onnx --calibration . -o int8.onnx --std 1";
    folder.assert_error(command, &["2 inputs", "left"]);
    ["left", "right_0"].iter().for_each(|name| std::fs::create_dir(folder.path(name)).unwrap());
    folder.assert_error(command, &["no picture or .npy file"]);
    ["left/0.npy", "left/1.npy", "right_0/0.npy"]
        .iter()
        .for_each(|name| folder.write_npy(name, &[3, 8, 8], |at| at as f32));
    folder.assert_error(command, &["[2, 1] files"]);
    folder.write("right_0/1.png", "not a photo");
    folder.assert_error(command, &["1.png"]);
    assert!(!folder.path("int8.onnx").exists());
    folder.write_photo("right_0/1.png", [1, 2, 3]);
    assert_eq!(folder.json(command)["samples"], 2);
    folder.assert_error("quantize net.onnx --calibration . -o net.onnx", &["the model itself"]);
}

#[test]
#[cfg(unix)]
fn a_data_set_may_have_links_and_labels() {
    let folder = with_network(&["image"]);
    ["set", "elsewhere"].iter().for_each(|name| std::fs::create_dir(folder.path(name)).unwrap());
    folder.write_photo("elsewhere/a.bmp", [0, 100, 255]);
    folder.write_photo("set/b.webp", [200, 10, 90]);
    folder.write_npy("set/labels.npy", &[2], |at| at as i64);
    for (target, link) in [("elsewhere", "set/cats"), ("set", "elsewhere/circle")] {
        std::os::unix::fs::symlink(folder.path(target), folder.path(link)).unwrap();
    }
    let report = folder.json("quantize net.onnx --calibration set -o int8.onnx --std 255");
    assert_eq!([&report["samples"], &report["skipped_files"]], [2, 1]);
}

#[test]
fn tensors_may_differ_in_length() {
    let folder = Folder::new();
    let mut w = Writer::default();
    let sound = w.input("sound", DType::F32, &[1, 4, -1]);
    let y = node!(w, "Conv", [sound, Tensor::random(&mut Rng::with_seed(0), &[8, 4, 3], 0.3).store(&mut w)]);
    folder.write("net.onnx", finish(w, &[&y]));
    // Only the shortest is loud, so the range shows that it was used.
    for (name, length, loudness) in [("a.npy", 30, 1.0), ("b.npy", 11, 10.0), ("c.npy", 50, 1.0)] {
        folder.write_npy(name, &[4, length], |at| loudness * (at as f32).sin());
    }
    let report = folder.json("quantize net.onnx --calibration . -o int8.onnx");
    assert!(
        report["outputs"][0]["same_shapes"] == 3 && report["outputs"][0]["error"].as_f64().unwrap() < 0.05,
        "{report}"
    );
    folder.assert_error("quantize net.onnx --calibration . -o int8.onnx --shape 1x4x30", &["c.npy", "50"]);
}
