//! Runs the binary as a user does.

mod check;
mod commands;
mod drawing;
mod errors;
mod quantize;
mod sizes;
mod timing;

use std::path::PathBuf;
use std::process::Command;

use edge_tests::*;
use tempfile::TempDir;

/// A working directory with `model.onnx`, which gives the mean of each colour of input `image`, of any batch.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let mut w = Writer::default();
        let image = w.input("image", DType::F32, &[-1, 3, 8, 8]);
        let means = node!(w, "Flatten", [node!(w, "GlobalAveragePool", [image])]);
        let folder = Self(TempDir::new().unwrap());
        folder.write("model.onnx", finish(w, &[&means]));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn write_photo(&self, name: &str, colour: [u8; 3]) {
        image::RgbImage::from_pixel(20, 12, colour.into()).save(self.path(name)).unwrap();
    }

    fn write_npy<T: npyz::AutoSerialize>(&self, name: &str, shape: &[u64], value: impl Fn(u64) -> T) {
        use npyz::WriterBuilder;
        let file = std::fs::File::create(self.path(name)).unwrap();
        let mut writer = npyz::WriteOptions::new().default_dtype().shape(shape).writer(file).begin_nd().unwrap();
        writer.extend((0..shape.iter().product()).map(value)).unwrap();
        writer.finish().unwrap();
    }

    fn read_npy(&self, name: &str) -> Vec<f32> {
        npyz::NpyFile::new(&std::fs::read(self.path(name)).unwrap()[..]).unwrap().into_vec().unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let emulator = std::env::var("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER").unwrap_or_default();
        let emulator = emulator.split_whitespace().filter(|_| cfg!(target_arch = "aarch64"));
        let mut words = emulator.chain([env!("CARGO_BIN_EXE_edge-run")]).chain(arguments.split_whitespace());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.0);
        command
    }

    /// The exit status, standard output and standard error.
    fn edge_run(&self, arguments: &str) -> (Option<i32>, String, String) {
        let done = self.command(arguments).output().unwrap();
        (done.status.code(), String::from_utf8(done.stdout).unwrap(), String::from_utf8(done.stderr).unwrap())
    }

    #[track_caller]
    fn output(&self, arguments: &str) -> String {
        let (status, output, errors) = self.edge_run(arguments);
        assert_eq!(status, Some(0), "{arguments}: {errors}");
        output
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> serde_json::Value {
        serde_json::from_str(&self.output(&format!("{arguments} --json"))).unwrap()
    }

    #[track_caller]
    fn assert_error(&self, arguments: &str, parts: &[&str]) {
        let (status, _, errors) = self.edge_run(arguments);
        assert_eq!(status, Some(1), "{arguments}: {errors}");
        assert!(parts.iter().all(|part| errors.contains(part)), "{errors:?} lacks one of {parts:?}");
    }
}
