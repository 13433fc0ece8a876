use crate::*;

const RANGES: &str = "--dim free1=8..64 --dim free2=8..96";

fn with_any_size() -> Folder {
    let folder = Folder::new();
    folder.write("any.onnx", samples::any_size(3).0);
    folder.output(&format!("compile any.onnx -o any.edge {RANGES} --std 255"));
    folder
}

#[test]
fn one_file_takes_its_sizes_from_tensors_photos_and_options() {
    let folder = with_any_size();
    let columns = |arguments: &str| {
        folder.output(&format!("run any.edge {arguments} --output-dir ."));
        4 * folder.read_npy("output_0.npy").len()
    };
    folder.write_npy("x.npy", &[1, 3, 12, 44], |at| at as f32);
    folder.write_photo("photo.png", [1, 2, 3]);
    assert_eq!(["--input x.npy", "--input photo.png", "--input photo.png --dim free2=32"].map(columns), [44, 20, 32]);
    for command in ["bench --runs 1", "profile"] {
        folder.output(&format!("{command} any.edge --shape 1x3x16x24"));
    }

    folder.write_npy("odd.npy", &[1, 3, 12, 42], |at| at as f32);
    folder.assert_error("run any.edge --input odd.npy", &["cannot take", "free2=42", "spacetodepth"]);
    folder.write_npy("wide.npy", &[1, 3, 12, 100], |at| at as f32);
    folder.assert_error("run any.edge --input wide.npy", &["\"x0\"", "free2=8..96"]);
}

#[test]
fn inspect_shows_ranges_and_formulas() {
    let text = with_any_size().output("inspect any.edge");
    for part in ["free1=8..64", "(free2 + 1) / 4", "fails if"] {
        assert!(text.contains(part), "{text} lacks {part}");
    }
}

#[test]
fn a_seed_repeats_the_random_numbers() {
    let folder = with_any_size();
    folder.write_npy("x.npy", &[1, 3, 8, 8], |_| 0f32);
    let [first, same, other] = [1, 1, 2].map(|seed| {
        folder.output(&format!("run any.edge --input x.npy --seed {seed} --output-dir ."));
        folder.read_npy("output_1.npy")
    });
    assert!(first == same && first != other);
}

#[test]
fn an_input_can_be_frozen() {
    let folder = Folder::new();
    let mut w = Writer::default();
    let y = node!(w, "Mul", [w.input("x", DType::F32, &[-1]), w.input("gain", DType::F32, &[-1])]);
    folder.write("gain.onnx", finish(w, &[&y]));
    folder.write_npy("gain.npy", &[3], |at| at as f32);
    folder.output("compile gain.onnx -o gain.edge --constant gain=gain.npy --shape x=3");
    folder.output("run gain.edge --input gain.npy --output-dir .");
    assert_eq!(folder.read_npy("output_0.npy"), [0.0, 1.0, 4.0]);

    folder.assert_error("compile gain.onnx -o gain.edge --constant gian=gain.npy", &["gian", "gain"]);
    folder.write_npy("whole.npy", &[3], |at| at as i64);
    folder.assert_error("compile gain.onnx -o gain.edge --constant gain=whole.npy --shape x=3", &["int64", "float32"]);
}

#[test]
fn the_quantizer_takes_samples_of_several_sizes() {
    let folder = with_any_size();
    std::fs::create_dir(folder.path("samples")).unwrap();
    for (name, width) in [("a", 8), ("b", 40)] {
        folder.write_npy(&format!("samples/{name}.npy"), &[1, 3, 16, width], |at| (at * at % 17) as f32 / 17.0);
    }
    folder.output(&format!("quantize any.onnx --calibration samples -o small.onnx {RANGES}"));
    assert!(folder.output(&format!("inspect small.onnx {RANGES}")).contains("int8"));
}

#[test]
fn a_file_with_state_is_shown_and_timed_without_filling_up() {
    let folder = Folder::new();
    folder.write("decoder.onnx", samples::decoder().0);
    folder.output("compile decoder.onnx -o decoder.edge --dim free1=1..8 --dim free2=0..20 --state present.*=past.*");
    assert!(folder.output("inspect decoder.edge").contains("state     past.key: float32 [1, 2, free2, 8]"));
    folder.write_npy("tokens.npy", &[8], |at| at as f32);
    assert_eq!(folder.json("bench decoder.edge --input tokens.npy --runs 5")["allocations_after_init"], 0);
}

#[test]
fn a_loop_is_shown_with_its_trips() {
    let folder = Folder::new();
    folder.write("scan.onnx", samples::recurrent_attention().0);
    let text = folder.output("inspect scan.onnx");
    assert!(text.contains("(up to 16 trips)") && text.contains("=16\n"), "{text}");
}
