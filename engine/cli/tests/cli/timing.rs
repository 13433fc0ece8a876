//! What `bench` and `profile` report. No test depends on how fast this machine is.

use crate::*;

/// Writes two layers, the first named `<script>`, whose weights have this size.
fn write_layers(folder: &Folder, name: &str, bound: f32) {
    let mut w = Writer::default();
    let mut x = w.input("x", DType::F32, &[1, 16, 8, 8]);
    for bound in [bound, 0.1] {
        x = node!(w, "Conv", [x, Tensor::random(&mut Rng::with_seed(0), &[16, 16, 1, 1], bound).store(&mut w)]);
    }
    w.graph.node[0].name = "<script>\x1b".into();
    folder.write(name, finish(w, &[&x]));
}

#[test]
fn profile_names_tiny_weights_and_writes_a_trace_and_a_report() {
    let folder = Folder::new();
    write_layers(&folder, "tiny.onnx", 1e-25);
    write_layers(&folder, "healthy.onnx", 0.1);
    let report = folder.json("profile tiny.onnx --compare healthy.onnx --threads 2 --trace t.json --report r.html");
    let tiny = |report: &serde_json::Value| {
        report["findings"].as_array().unwrap().iter().find(|finding| finding["title"] == "tiny weights").cloned()
    };
    assert_eq!(tiny(&report).unwrap()["nodes"], serde_json::json!(["<script>\x1b"]));
    assert_eq!(report["comparison"]["differences"][0]["kind"], "weights");

    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(folder.path("t.json")).unwrap()).unwrap();
    let count =
        |phase: &str| trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase).count();
    assert!(count("M") == 2 && count("X") >= report["steps"].as_array().unwrap().len(), "{trace}");
    let page = std::fs::read_to_string(folder.path("r.html")).unwrap();
    assert!(page.matches("<script>").count() == 1 && page.contains("&lt;script&gt;") && !page.contains("http://"));

    let text = folder.output("profile healthy.onnx --threads 1");
    assert!(!text.contains("tiny weights") && !text.contains('\x1b'), "{text}");
    assert!(
        ["--precision fp16:", "INT8, from", "of what this machine's"].iter().all(|part| text.contains(part)),
        "{text}"
    );
    folder.assert_error("profile tiny.onnx --report tiny.onnx", &["the model itself"]);
}

#[test]
fn several_models_keep_their_own_paces_and_an_impossible_one_is_missed() {
    let folder = Folder::new();
    write_layers(&folder, "other.onnx", 0.1);
    let report = folder.json("bench model.onnx other.onnx --shape image=1x3x8x8 --fps 100,1e8 --runs 4");
    let [first, second] = [0, 1].map(|index| &report["models"][index]);
    assert!(first["pacing"]["fps"] == 100.0 && first["runs"] == 4 && first["allocations_after_init"] == 0, "{first}");
    assert!(second["pacing"]["causes"]["too_slow"] == 4 && second["pacing"]["dropped"].as_u64() > Some(0), "{second}");
    folder.assert_error("bench other.onnx --fps 1,2", &["2 rates for 1 model"]);
}

#[test]
fn a_long_run_shows_its_drift_and_limits_make_it_a_gate() {
    let folder = Folder::new();
    let command = "bench model.onnx --shape 1x3x8x8";
    let report = folder.json(&format!("{command} --duration 120ms --max-p99 1e6 --max-memory 64GiB"));
    let in_bins: u64 = report["histogram"].as_array().unwrap().iter().map(|bin| bin["runs"].as_u64().unwrap()).sum();
    assert!(
        report["runs"] == in_bins
            && !report["drift"].as_array().unwrap().is_empty()
            && report["allocations_after_init"] == 0,
        "{report}"
    );
    folder.assert_error(&format!("{command} --runs 2 --max-memory 1KiB"), &["above --max-memory"]);
    folder.assert_error("bench --runs 1 --warmup 0 --max-p99 0.001", &["above --max-p99"]);
}

#[test]
fn boards_are_listed_as_the_manual_has_them() {
    let text = Folder::new().output("boards");
    let manual = include_str!("../../../../docs/boards.md");
    let table: Vec<_> = text.lines().take_while(|line| !line.is_empty()).map(|line| &line[2..]).collect();
    assert!(
        table.len() > 10 && table.iter().all(|row| manual.contains(row)),
        "paste this into docs/boards.md:\n{text}"
    );
    assert!(Folder::new().json("boards")["machine"]["kernels"][0] == "portable");
}
