//! The source of all of a model's kernels.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use crate::Kernel;

/// The name and the text of the one header that a module includes.
pub const HEADER: (&str, &str) = ("intrinsics.cuh", include_str!("../device/intrinsics.cuh"));
/// Every module has this kernel, which takes [`FrameArguments`](crate::FrameArguments).
pub const FRAME_ENTRY: &str = "convert_frame";

/// A file may use those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum File {
    Common,
    Gemm,
    Windows,
    Rows,
    Sampling,
}

pub fn entry_name(number: u32) -> String {
    format!("step_{number}")
}

#[derive(Default)]
pub struct Module {
    files: BTreeSet<File>,
    numbers: HashMap<(&'static str, String), u32>,
    entries: String,
}

impl Module {
    /// The number of the kernel's entry, which equal kernels share.
    pub fn add(&mut self, kernel: Kernel) -> u32 {
        let next = self.numbers.len() as u32;
        let Kernel { function, file, parameters, keeps_registers, .. } = kernel;
        self.files.extend([file, if file == File::Windows { File::Gemm } else { file }]);
        *self.numbers.entry((function, parameters)).or_insert_with_key(|(_, parameters)| {
            let bounds = if keeps_registers { "THREADS, 1" } else { "THREADS" };
            let name = entry_name(next);
            let start = format!("extern \"C\" __global__ void __launch_bounds__({bounds})");
            let _ = writeln!(self.entries, "\nstruct P{next} {{\n{parameters}}};");
            let _ = writeln!(
                self.entries,
                "{start} {name}(const Arguments arguments) {{ {function}<P{next}>(arguments); }}"
            );
            next
        })
    }

    pub fn source(&self) -> String {
        let files = self.files.iter().map(|file| match file {
            File::Common => "",
            File::Gemm => include_str!("../device/gemm.cuh"),
            File::Windows => include_str!("../device/windows.cuh"),
            File::Rows => include_str!("../device/rows.cuh"),
            File::Sampling => include_str!("../device/sampling.cuh"),
        });
        let common = include_str!("../device/common.cuh");
        let frame = include_str!("../device/frame.cuh");
        format!("#include \"{}\"\n{common}{frame}{}{}", HEADER.0, files.collect::<String>(), self.entries)
    }
}
