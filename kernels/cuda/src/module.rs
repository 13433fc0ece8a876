//! The source of all of a model's kernels.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use crate::{Gpu, Kernel};

/// The name and the text of the one header that a module includes.
pub const HEADER: (&str, &str) = ("intrinsics.cuh", include_str!("../device/intrinsics.cuh"));
/// Every module has this kernel, which takes [`FrameArguments`](crate::FrameArguments).
pub const FRAME_ENTRY: &str = "convert_frame";
/// As [`FRAME_ENTRY`], for conversions that are not plain. The modules of earlier releases lack it.
pub const REGION_ENTRY: &str = "convert_region";

/// The file that has a kernel's template.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum File {
    Common,
    Gemm,
    Windows,
    Convolution,
    Attention,
    Chain,
    Codes,
    Folds,
    Rows,
    Detection,
    Sampling,
}

macro_rules! device_files {
    ($($name:literal),+) => { concat!($(include_str!(concat!("../device/", $name, ".cuh"))),+) };
}

impl File {
    /// Those that it uses come before it.
    fn needs(self) -> &'static [Self] {
        match self {
            Self::Convolution => &[Self::Gemm, Self::Windows],
            Self::Chain => &[Self::Gemm, Self::Windows, Self::Convolution],
            Self::Codes => &[Self::Gemm],
            Self::Detection => &[Self::Rows],
            _ => &[],
        }
    }

    fn text(self) -> &'static str {
        match self {
            Self::Common => device_files!("common", "vectors", "frame"),
            Self::Gemm => device_files!("stages", "threads", "cores", "finish", "gemm"),
            Self::Windows => device_files!("windows"),
            Self::Convolution => device_files!("epilogue", "convolution"),
            Self::Attention => device_files!("attention", "attention_cores", "attention_threads"),
            Self::Chain => device_files!("chain"),
            Self::Codes => device_files!("codes"),
            Self::Folds => device_files!("folds"),
            Self::Rows => device_files!("rows"),
            Self::Detection => device_files!("detection"),
            Self::Sampling => device_files!("sampling"),
        }
    }
}

pub fn entry_name(number: u32) -> String {
    format!("step_{number}")
}

impl Kernel {
    fn body(&self) -> String {
        let wait = if self.waits_itself { "" } else { "await_earlier_kernels(); from_here_on(arguments.counts); " };
        let call = format!("{}<P>(arguments);", self.function);
        let work = match &self.present_blocks {
            None => call,
            // A kernel that is launched in parts has a block for each turn.
            Some(blocks) if self.blocks > self.most_blocks => format!("if (arguments.block() < {blocks}) {call}"),
            Some(blocks) => format!(
                "const unsigned blocks = {blocks};
#pragma unroll 1
    for (; arguments.block() < blocks; arguments.first_block += {}) {{ {call} __syncthreads(); }}",
                self.blocks
            ),
        };
        format!("Arguments arguments = given; {wait}{}{work}", self.prologue)
    }
}

#[derive(Default)]
pub struct Module {
    files: BTreeSet<File>,
    numbers: HashMap<(String, String), u32>,
    entries: String,
}

impl Module {
    /// The number of the kernel's entry, which equal kernels share.
    pub fn add(&mut self, kernel: Kernel) -> u32 {
        let next = self.numbers.len() as u32;
        self.files.extend(kernel.file.needs().iter().chain([&kernel.file]));
        let bounds = if kernel.keeps_registers { "THREADS, 1" } else { "THREADS" };
        *self.numbers.entry((kernel.body(), kernel.parameters)).or_insert_with_key(|(body, parameters)| {
            let name = entry_name(next);
            let start = format!("extern \"C\" __global__ void __launch_bounds__({bounds})");
            let _ = writeln!(self.entries, "\nstruct P{next} {{\n    typedef P{next} Self;\n{parameters}}};");
            let _ = writeln!(
                self.entries,
                "{start} {name}(const Arguments given) {{\n    typedef P{next} P;\n    {body}\n}}"
            );
            next
        })
    }

    /// `gpu` is the one that the kernels were chosen for.
    pub fn source(mut self, gpu: Gpu) -> String {
        self.files.insert(File::Common);
        let files: String = self.files.iter().map(|file| file.text()).collect();
        format!("#define ARCHITECTURE {}\n#include \"{}\"\n{files}{}", gpu.architecture, HEADER.0, self.entries)
    }
}
