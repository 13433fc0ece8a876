use crate::*;

#[test]
fn the_built_in_network_says_what_it_is_and_what_to_try_next() {
    let text = Folder::new().output("bench --runs 1 --warmup 0");
    for part in ["MobileNetV2's shape with seeded weights", "allocations  0 after init", "edge-run bench model.onnx"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn bench_has_every_key_of_the_contract() {
    let report = Folder::new().json("bench model.onnx --shape image=2x3x8x8 --runs 7 --threads 2 --kernels portable");
    let numbers = "load_ms first_run_ms arena_bytes arena_floor_bytes scratch_bytes weights_mapped_bytes \
                   weights_copied_bytes peak_rss_bytes";
    assert!(numbers.split_whitespace().all(|key| report[key].is_number()), "{report}");
    assert!(["p50", "p90", "p99", "max"].map(|key| report["latency_ms"][key].as_f64().unwrap()).is_sorted());
    assert_eq!([&report["allocations_after_init"], &report["runs"], &report["threads"]], [0, 7, 2]);
    assert_eq!([&report["kernels"], &report["precision"], &report["device"]], ["portable", "fp32", "cpu"]);
}

#[test]
fn a_tensor_binds_the_batch_and_the_outputs_are_saved() {
    let folder = Folder::new();
    folder.write_npy("x.npy", &[2, 3, 8, 8], |at| (at / 64) as f32);
    folder.output("run model.onnx --input image=x.npy --output-dir new/results");
    assert_eq!(folder.read_npy("new/results/output_0.npy"), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
}

#[test]
fn a_photo_gets_its_classes_by_name_however_the_labels_were_saved() {
    let folder = Folder::new();
    folder.write_photo("photo.PNG", [10, 200, 30]);
    let utf16: Vec<_> = "\u{feff}red\r\ngrün\r\nblue\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for labels in ["red\ngrün\nblue".as_bytes(), "\u{feff}red\r\ngrün \r\nblue\r\n\r\n".as_bytes(), &utf16] {
        folder.write("labels.txt", labels);
        let text = folder.output("run model.onnx --input photo.PNG --std 1 --labels labels.txt");
        let names: Vec<_> = text.lines().skip(1).filter_map(|line| line.split(' ').next_back()).collect();
        assert_eq!(names, ["grün", "blue", "red"]);
    }
    folder.write("labels.txt", "name\nred\ngreen\nblue");
    folder.assert_error("run model.onnx --input photo.PNG --std 1 --labels labels.txt", &["4 labels for 3 classes"]);
}

#[test]
fn a_photo_is_turned_as_its_exif_data_says() {
    use image::ImageEncoder;
    let folder = Folder::new();
    let mut w = Writer::default();
    let image = w.input("image", DType::F32, &[1, 1, 2, 2]);
    let same = node!(w, "Identity", [image]);
    folder.write("same.onnx", finish(w, &[&same]));
    // One entry, the orientation: 6 asks for a quarter turn clockwise.
    let exif = b"MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut encoder = image::codecs::png::PngEncoder::new(std::fs::File::create(folder.path("turned.png")).unwrap());
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    encoder.write_image(&[10, 20, 30, 40], 2, 2, image::ExtendedColorType::L8).unwrap();
    folder.output("run same.onnx --std 1 --input turned.png --output-dir .");
    assert_eq!(
        folder.read_npy("output_0.npy").iter().map(|level| level.round()).collect::<Vec<_>>(),
        [30., 10., 40., 20.]
    );
}

#[test]
fn a_compiled_file_brings_its_preprocessing_and_metadata() {
    let folder = Folder::new();
    folder.write_photo("photo.png", [10, 200, 30]);
    folder.output("compile model.onnx -o m.edge --shape 1x3x8x8 --mean 10,0,0 --std 1,2,3 --bgr --metadata a=b=c");
    folder.output("run m.edge --input photo.png --output-dir . --check-weights");
    assert_eq!(folder.read_npy("output_0.npy").iter().map(|value| value.round()).collect::<Vec<_>>(), [10., 100., 0.]);
    assert_eq!(folder.json("inspect m.edge")["metadata"]["a"], "b=c");
}

#[test]
fn inspect_lists_steps_and_capacities() {
    let folder = Folder::new();
    folder.write("detector.onnx", samples::detector().0);
    let report = folder.json("inspect detector.onnx");
    let steps = report["steps"].as_array().unwrap();
    assert_eq!(steps.iter().filter(|step| step["kind"] == "conv" && step["precision"] == "fp32").count(), 3);
    let non_zero = steps.iter().find(|step| step["kind"] == "nonzero").unwrap();
    assert_eq!(non_zero["capacity"], 64);
    let node = non_zero["nodes"][0].as_str().unwrap();
    assert!(folder.output(&format!("inspect detector.onnx --capacity {node}=5")).contains(&format!("{node}=5")));
}

#[test]
fn names_from_a_model_cannot_steer_the_terminal() {
    let folder = Folder::new();
    let name = "x\u{1b}[2J\nforged";
    let mut w = Writer::default();
    let result = node!(w, "Relu", [w.input(name, DType::F32, &[4])]);
    w.graph.node[0].name = name.into();
    folder.write("odd.onnx", finish(w, &[&result]));
    let shown = folder.output("inspect odd.onnx") + &folder.edge_run("run odd.onnx").2;
    assert!(shown.contains("forged") && !shown.contains('\u{1b}') && !shown.contains("\nforged"), "{shown:?}");
    assert_eq!(folder.json("inspect odd.onnx")["inputs"][0]["name"], name);
}

#[test]
fn pictures_come_in_several_formats() {
    let folder = Folder::new();
    for name in ["a.bmp", "a.webp", "a.ppm"] {
        folder.write_photo(name, [10, 20, 30]);
        folder.output(&format!("run model.onnx --input {name} --std 10 --output-dir ."));
        assert_eq!(folder.read_npy("output_0.npy"), [1.0, 2.0, 3.0], "{name}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_s_name_need_not_be_utf_8() {
    use std::os::unix::ffi::OsStrExt;
    let folder = Folder::new();
    let named = |text: &'static [u8]| std::ffi::OsStr::from_bytes(text);
    folder.write_photo("a.png", [10, 20, 30]);
    std::fs::rename(folder.path("a.png"), folder.0.path().join(named(b"caf\xe9.png"))).unwrap();
    for input in [named(b"caf\xe9.png"), named(b"image=caf\xe9.png")] {
        assert!(
            folder
                .command("run model.onnx --std 10 --output-dir . --input")
                .arg(input)
                .output()
                .unwrap()
                .status
                .success()
        );
        assert_eq!(folder.read_npy("output_0.npy"), [1.0, 2.0, 3.0]);
    }
}
