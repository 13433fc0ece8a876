//! The command line.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use edge_engine::tooling::{Capacity, KernelSet, ShapeSpec, parse_range};

/// Runs ONNX models fast on Jetson and ARM Linux boards. With no command, benchmarks a built-in network.
#[derive(Parser)]
#[command(version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Measure latency and memory
    Bench(Bench),
    /// Tell where the time goes, and why
    Profile(Profile),
    /// Run once, and print or save the outputs
    Run(Run),
    /// Compile an ONNX model into an .edge file, which opens at once
    Compile(Compile),
    /// Quantize a float model to INT8, from a folder of photos or tensors
    Quantize(Quantize),
    /// List inputs, outputs, steps and memory
    Inspect(Inspect),
    /// Compare results with plain float32 on the CPU: those of a model's steps, or of every kernel of this board
    Check(Check),
    /// List the boards, and what this machine offers
    Boards {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

impl Command {
    pub fn built_in_bench() -> Self {
        Self::Bench(Bench::default())
    }
}

#[derive(Args, Default)]
pub struct Bench {
    /// .onnx or .edge files. Several run at once, each on a pool of its own [default: a built-in network]
    pub models: Vec<PathBuf>,
    /// Timed runs [default: as many as fit in about two seconds, and at least five]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub runs: Option<u32>,
    /// Runs before those that are timed [default: 3]
    #[arg(long, value_name = "N")]
    pub warmup: Option<u32>,
    /// Run for this long, such as 30s or 2h, and show how latency, temperature and clock drift
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "runs")]
    pub duration: Option<Duration>,
    /// Pace the runs as a camera would, and measure from each frame's due time. Give one rate, or one for each model
    #[arg(long, value_name = "N", value_parser = positive, value_delimiter = ',')]
    pub fps: Vec<f64>,
    /// Fail if the 99th percentile of a model's latency is above this
    #[arg(long, value_name = "MS", value_parser = positive)]
    pub max_p99: Option<f64>,
    /// Fail if the process's peak memory is above this, such as 200MiB
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text))]
    pub max_memory: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Profile {
    /// An .onnx or .edge file
    pub model: PathBuf,
    /// Line another model up with it, layer by layer
    #[arg(long, value_name = "OTHER")]
    pub compare: Option<PathBuf>,
    /// Write a trace that Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    pub trace: Option<PathBuf>,
    /// Write a report that any browser opens
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    /// How many of the costliest steps to list
    #[arg(long, value_name = "N", default_value = "12")]
    pub top: usize,
    /// Do not measure what another precision, batch or number of threads would gain
    #[arg(long)]
    pub quick: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Run {
    /// An .onnx or .edge file
    pub model: PathBuf,
    /// Write output_0.npy, output_1.npy, ... here
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    /// A text file with the name of one class on each line [default: the model's own]
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Draw the detections, the mask or the depth map on the input's picture
    #[arg(long, value_name = "FILE.png")]
    pub draw: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Compile {
    /// An .onnx file
    pub model: PathBuf,
    /// The .edge file to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Compile for this board, or for the profile in this .toml file [default: this machine]
    #[arg(long, value_name = "NAME")]
    pub board: Option<String>,
    /// The board's JetPack, with --device cuda [default: the first in its profile]
    #[arg(long, value_name = "N")]
    pub jetpack: Option<String>,
    /// Time each layer's candidates on this machine, and store the fastest
    #[arg(long)]
    pub tune: bool,
    /// Keep an input in place as state, which each run replaces with an output. A * stands for the same text in both
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = key_and_value)]
    pub state: Vec<(String, String)>,
    /// Make an input a constant, from an .npy or .pb file
    #[arg(long, value_name = "NAME=FILE")]
    pub constant: Vec<OsString>,
    /// Store the names of the classes, from a text file with one on each line [default: the model's own]
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// Store a value that firmware can read back
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    pub metadata: Vec<(String, String)>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Quantize {
    /// A float32 .onnx file
    pub model: PathBuf,
    /// Photos or .npy files like those that the model will meet, with a subfolder for each input if it has several
    #[arg(long, value_name = "DIR", required_unless_present = "weights")]
    pub calibration: Option<PathBuf>,
    /// The .onnx file to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Store the matrices in so many bits, and leave the activations as floats
    #[arg(long, value_name = "TYPE")]
    pub weights: Option<WeightType>,
    /// Write nothing if an output would be off by more of its spread [default: 15, reaching for 5 where that is cheap; none with --weights]
    #[arg(long, value_name = "PERCENT", value_parser = error_limit, requires = "calibration")]
    pub max_error: Option<f64>,
    /// The most of the multiply-adds, and of the weights, that damaged layers may keep in floating point [default: 50]
    #[arg(long, value_name = "PERCENT", value_parser = percentage, conflicts_with = "weights")]
    pub float_budget: Option<f64>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum WeightType {
    Int8 = 8,
    Int4 = 4,
}

#[derive(Args)]
pub struct Inspect {
    /// An .onnx or .edge file
    pub model: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Check {
    /// An .onnx file [default: built-in layers, in every precision, on the CPU and any GPU]
    pub model: Option<PathBuf>,
    /// Use the GPU kernels of this older compute capability, such as 62 for a TX2's
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(53..))]
    pub sm: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args, Clone, Default)]
pub struct Common {
    /// An .npy file, an ONNX tensor (.pb), or a JPEG, PNG, BMP, WebP or PPM picture. A tensor's shape binds free dimensions
    #[arg(long, value_name = "[NAME=]FILE", num_args = 1)]
    pub input: Vec<OsString>,
    /// Bind free dimensions, as in images=1x3x224x224. Any axis may have a range, as in 1..10x3x256x192
    #[arg(long, value_name = "[NAME=]SHAPE", value_parser = shape)]
    pub shape: Vec<(Option<String>, ShapeSpec)>,
    /// Give a free dimension, by its name in the model, a range of sizes or one size
    #[arg(long, value_name = "NAME=LO..HI", value_parser = dimension)]
    pub dim: Vec<(String, RangeInclusive<usize>)>,
    /// Bound the sizes that the data decides in a node's result, by one number or as in 1x2x64x64. * matches any text
    #[arg(long, value_name = "NODE=N", value_parser = capacity)]
    pub capacity: Vec<(String, Capacity)>,
    /// The precision of the layers that are not quantized [default: the model's own]
    #[arg(long, value_enum)]
    pub precision: Option<Precision>,
    /// Keep the layer that has this node in float32
    #[arg(long, value_name = "NODE")]
    pub keep_fp32: Vec<String>,
    /// With size, weights are never enlarged for speed [default: speed]
    #[arg(long, value_enum)]
    pub prefer: Option<Preference>,
    /// Force a set of kernels [default: the best that this processor runs]
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(KernelSet::ALL.map(KernelSet::name)))]
    pub kernels: Option<String>,
    /// Where to run. An .edge file for a GPU holds machine code, and runs only if you name cuda [default: cpu]
    #[arg(long, value_enum)]
    pub device: Option<Device>,
    /// Threads that work on a run [default: one for each big core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pub threads: Option<u16>,
    /// The seed of the model's random operators [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Check an .edge file's weights while opening it, and not only before they are used
    #[arg(long)]
    pub check_weights: bool,
    #[command(flatten)]
    pub image: Image,
    #[command(flatten)]
    pub detector: Detector,
}

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Detections")]
pub struct Detector {
    /// What a detector's output is [default: auto for compile, and for run on a picture; otherwise none]
    #[arg(long, value_enum, value_name = "KIND")]
    pub detections: Option<Head>,
    /// Keep the detections whose score is above this [default: 0.25]
    #[arg(long, value_name = "SCORE")]
    pub min_score: Option<f32>,
    /// Drop a raw head's box if its intersection over union with a better one is above this [default: 0.7]
    #[arg(long, value_name = "SHARE")]
    pub max_overlap: Option<f32>,
    /// Keep so many of a raw head's best boxes in each picture [default: 300]
    #[arg(long, value_name = "N")]
    pub max_detections: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Head {
    /// What Ultralytics' metadata says. The model keeps its own outputs
    Auto,
    /// The raw head of a YOLOv5, v8 or 11, which gives way to the output "detections"
    Yolo,
    /// Rows of left, top, right, bottom, score and class
    Rows,
    /// Leave the outputs as they are
    None,
}

#[derive(Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Images: (pixel - mean) / std, with pixels from 0 to 255")]
pub struct Image {
    /// An input of floats needs this or --std, unless the model tells its scale [default: the model's own, or 0]
    #[arg(long, value_name = "R,G,B", value_parser = colours, allow_hyphen_values = true)]
    pub mean: Option<[f32; 3]>,
    /// 255 gives values from 0 to 1, and 1 raw pixels [default: the model's own, or 1]
    #[arg(long, value_name = "R,G,B", value_parser = colours)]
    pub std: Option<[f32; 3]>,
    /// How a picture of other proportions is fitted [default: the model's own, or stretch]
    #[arg(long, value_enum)]
    pub fit: Option<Fit>,
    /// The model takes blue first
    #[arg(long)]
    pub bgr: bool,
    /// The level of a fit's bars, from 0 to 255 [default: the model's own, or 114]
    #[arg(long, value_name = "LEVEL")]
    pub border: Option<u8>,
    /// Shrink by averaging, as Pillow and torchvision do
    #[arg(long)]
    pub antialias: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Precision {
    Fp32,
    Fp16,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Preference {
    Speed,
    Size,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Device {
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Fit {
    Stretch,
    Crop,
    Letterbox,
    TopLeft,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

fn shape(text: &str) -> Result<(Option<String>, ShapeSpec), String> {
    let (name, shape) = text.rsplit_once('=').map_or((None, text), |(name, shape)| (Some(name.into()), shape));
    Ok((name, shape.parse().map_err(|error: edge_engine::Error| error.to_string())?))
}

fn dimension(text: &str) -> Result<(String, RangeInclusive<usize>), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, sizes)| Some((name.into(), parse_range(sizes)?)));
    parsed.ok_or("write it as NAME=LO..HI or NAME=N")
}

fn capacity(text: &str) -> Result<(String, Capacity), &'static str> {
    let sizes = |text: &str| text.split(['x', 'X', ',']).map(|size| size.trim().parse().ok()).collect::<Option<_>>();
    let parsed = text.rsplit_once('=').and_then(|(node, shape)| Some((node.into(), Capacity(sizes(shape)?))));
    parsed.ok_or("write it as NODE=N or NODE=1x2x64x64")
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (1e-3..=1e9).contains(number)).ok_or("give a number above zero")
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    positive(text).map(Duration::from_secs_f64).or_else(|_| humantime::parse_duration(text))
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%')
        .parse()
        .ok()
        .filter(|share| (0.0..=100.0).contains(share))
        .ok_or("give a number from 0 to 100")
}

fn error_limit(text: &str) -> Result<f64, &'static str> {
    text.trim_end_matches('%').parse().ok().filter(|&share| share > 0.0).ok_or("give a number above 0, or inf")
}

fn colours(text: &str) -> Result<[f32; 3], &'static str> {
    match text.split(',').map(|part| part.trim().parse()).collect::<Result<Vec<f32>, _>>().as_deref() {
        Ok(&[all]) => Ok([all; 3]),
        Ok(&[red, green, blue]) => Ok([red, green, blue]),
        _ => Err("give one number, or three with commas between them"),
    }
}
