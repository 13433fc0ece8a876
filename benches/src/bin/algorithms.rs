//! Times each entry of the table of convolution algorithms that supports a layer, beside its modelled cost:
//! `algorithms [--kernels NAME]`. A star marks the one that the costs choose.

use edge_benches::{LAYERS, best_time, kernels};
use edge_kernels_cpu::conv::{ALGORITHMS, Algorithm, ConvShape, cheapest};
use edge_kernels_cpu::{Address, Cpu, Delivery, Subnormals, Workers, in_float_mode};
use edge_plan::{Memory, Result};
use edge_vocabulary::{Convolution, DType, Layout, Quantization, Requantization, slot};

struct OneThread(Address);

impl Workers for OneThread {
    fn threads(&self) -> usize {
        1
    }

    fn each(&self, tasks: usize, task: &(dyn Fn(usize, Address) + Sync)) {
        (0..tasks).for_each(|number| task(number, self.0));
    }
}

/// Written to, so that each page is its own.
fn filled(layout: &Layout) -> Result<Memory> {
    let mut memory = Memory::zeroed(layout.len() * layout.dtype.size())?;
    memory.fill(0x3c);
    Ok(memory)
}

fn seconds(algorithm: &Algorithm, cpu: Cpu, shape: &ConvShape) -> Result<f64> {
    let is_integer = shape.dtype == DType::I8;
    let features = shape.groups * shape.outputs;
    let image = |[depth, height, width]: [usize; 3], channels| {
        Layout::dense(if is_integer { DType::U8 } else { shape.dtype }, &[1, depth, height, width, channels])
    };
    let mut inputs = vec![Layout::absent(); slot::COUNT];
    inputs[slot::INPUT] = image([0, 1, 2].map(|axis| shape.size[axis] * shape.window.stride[axis]), shape.channels());
    inputs[slot::WEIGHTS] = algorithm.weights.layout(cpu.set(), shape);
    if is_integer {
        let rows = if inputs[slot::WEIGHTS].dtype == DType::I8 { 3 } else { 1 };
        inputs[slot::BIAS] = Layout::dense(DType::I32, &[rows, features]);
        inputs[slot::SCALES] = Layout::dense(DType::F32, &[1, features]);
    }
    let output = image(shape.size, features);
    let quantization =
        Quantization { narrow_weights: true, light_weights: true, scaling: Requantization::NONE, ..Default::default() };
    let conv = Convolution {
        window: shape.window,
        groups: shape.groups,
        packing: algorithm.weights.packing,
        quantization: is_integer.then_some(quantization),
        ..Default::default()
    };
    let mut kernel = None;
    algorithm.build(cpu, &conv, &inputs, &output, Delivery::Keep(&mut kernel)).expect("it supports the shape");
    let kernel = kernel.expect("it was built");

    let memories = inputs.iter().map(filled).collect::<Result<Vec<_>>>()?;
    let addresses: Vec<_> = memories.iter().map(|memory| Address(memory.address())).collect();
    let target = filled(&output)?;
    let scratch = Memory::zeroed(kernel.scratch_bytes())?;
    let workers = OneThread(Address(scratch.address()));
    // SAFETY: each operand has memory of its own for its layout, and the scratch is the kernel's size.
    let run = || _ = unsafe { kernel.run(&addresses, Address(target.address()), &workers) };
    Ok(in_float_mode(Subnormals::Flushed, || best_time(0.2, run)))
}

fn main() -> Result<()> {
    let cpu = edge_runtime::detect_cpu(Some(kernels()))?;
    println!("{:18}{:9}{:20}       us  cost in millions", "layer", "type", "algorithm");
    for layer in LAYERS {
        for dtype in [DType::F32, DType::F16, DType::I8] {
            let last = ConvShape { dtype, ..layer.shape() };
            let chosen = cheapest(cpu.processor(), &last, &|_| true).map(|algorithm| algorithm.name);
            for shape in [last, ConvShape { on_planes: true, ..last }] {
                for algorithm in ALGORITHMS.iter().filter(|algorithm| (algorithm.supports)(cpu.set(), &shape)) {
                    let time = seconds(algorithm, cpu, &shape)? * 1e6;
                    let cost = (algorithm.cost)(cpu.processor(), &shape) / 1e6;
                    let mark = if chosen == Some(algorithm.name) { "*" } else { "" };
                    println!("{:18}{dtype:9}{:20}{time:9.1} {cost:9.1} {mark}", layer.name, algorithm.name);
                }
            }
        }
    }
    Ok(())
}
