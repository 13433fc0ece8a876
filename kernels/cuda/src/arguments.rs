//! What kernels are launched with. Each type mirrors the one of the same name in `device`.

use edge_vocabulary::DType;
use edge_vocabulary::frame::{Area, Conversion};

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Arguments {
    pub output: u64,
    pub inputs: [u64; Self::FIRST_INPUTS],
    pub fault: u64,
    /// Counted from one.
    pub step: u32,
    pub first_block: u32,
    pub workspace: u64,
    pub counts: u64,
    /// The CPU's copy of those that kernels find.
    pub found_counts: u64,
    pub later_inputs: [u64; Self::INPUTS - Self::FIRST_INPUTS],
}

impl Arguments {
    /// Files store it with each launch. A version only adds fields at the end, and the driver copies as many bytes as
    /// a kernel takes, so this structure serves every earlier one. Version 2 added the workspace, and 3 the rest.
    pub const VERSION: u32 = 3;
    pub const INPUTS: usize = 16;
    const FIRST_INPUTS: usize = 7;
}

/// `step` is zero until a kernel meets an index that is out of range, or finds more than its capacity.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Fault {
    pub index: i64,
    pub size: u32,
    pub step: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct FrameArguments {
    output: u64,
    starts: [u64; 3],
    steps: [u32; 3],
    strides: [u32; 3],
    shifts: [[u32; 2]; 3],
    first: [u32; 2],
    last: [u32; 2],
    pub size: [u32; 2],
    placed_start: [u32; 2],
    placed_end: [u32; 2],
    origin: [f32; 2],
    step: [f32; 2],
    border: f32,
    colours: [[f32; 6]; 3],
    channels: u32,
    channels_last: u32,
    output_type: u32,
    shear: [f32; 2],
    radius: [f32; 2],
    pads: u32,
}

impl FrameArguments {
    /// `planes` are the addresses that the GPU reads, in place of the conversion's bytes.
    pub fn new(conversion: &Conversion, planes: [u64; 3], output: u64) -> Self {
        let &Conversion { components, origin, step, shear, radius, border, ref source, ref placed, .. } = conversion;
        let starts = |area: &Area| area.clone().map(|side| side.start as u32);
        let ends = |area: &Area| area.clone().map(|side| side.end as u32);
        let colour = |channel: usize| {
            let own = conversion.channels.get(channel).copied().unwrap_or_default();
            [own.weights[0], own.weights[1], own.weights[2], own.bias, own.scale, own.shift]
        };
        Self {
            output,
            starts: components.map(|own| planes[own.plane] + own.offset as u64),
            steps: components.map(|own| own.step as u32),
            strides: components.map(|own| conversion.planes[own.plane].stride as u32),
            shifts: components.map(|own| [own.shift, conversion.planes[own.plane].line_shift]),
            first: starts(source),
            last: ends(source).map(|end| end - 1),
            size: conversion.size.map(|side| side as u32),
            placed_start: starts(placed),
            placed_end: ends(placed),
            origin,
            step,
            border,
            colours: std::array::from_fn(colour),
            channels: conversion.channels.len() as u32,
            channels_last: conversion.channels_last.into(),
            output_type: [DType::F32, DType::F16, DType::I8]
                .iter()
                .position(|&own| own == conversion.dtype)
                .unwrap_or(3) as u32,
            shear,
            radius,
            pads: conversion.pads.into(),
        }
    }
}
