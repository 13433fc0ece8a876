//! An entry of the table of convolution algorithms.
//!
//! Describing an algorithm takes a [`Processor`], so that any host compiles for any board. Only building takes the token.

use edge_simd::Cpu;
use edge_vocabulary::{Convolution, DType, KernelSet, Layout, Packing, Panels, Processor, Refusal, Window, slot};

use crate::Delivery;
use crate::geometry::Geometry;

pub struct Algorithm {
    pub name: &'static str,
    pub weights: &'static WeightLayout,
    /// The other functions are called only for a shape that this accepts.
    pub supports: fn(KernelSet, &ConvShape) -> bool,
    /// In the units of [`cost`](crate::cost). It is compared only with others for the same shape.
    pub cost: fn(Processor, &ConvShape) -> f64,
    /// The most bytes that a worker needs for any strides, and for any batch and output sizes up to the shape's.
    pub scratch_bound: fn(Processor, &ConvShape) -> usize,
    /// Whether a few rows at a time are as fast as the whole image, and give the same bytes. Chains need that.
    pub suits_bands: bool,
    /// Called by [`Self::build`].
    pub construct: fn(&ConvCall, Delivery) -> Result<(), Refusal>,
}

/// Algorithms that share a layout share a step's weights too, so opening may choose among them.
pub struct WeightLayout {
    pub packing: Packing,
    pub panels: fn(KernelSet, &ConvShape) -> Panels,
    /// The operand that holds such panels, for a shape's `dtype`.
    pub operand: fn(Panels, DType) -> Layout,
    /// None if the columns are the filter's output channels as they stand. A transform enlarges the weights.
    pub transform: Option<Transform>,
}

/// `transform(shape, filter, column, values)` writes one column of the panels. The filter is `[outputs, taps, inputs]`.
pub type Transform = fn(&ConvShape, &[f32], usize, &mut [f32]);

impl WeightLayout {
    /// Each output channel is a panel of its own.
    pub const fn rows(packing: Packing) -> Self {
        Self {
            packing,
            panels: |_, shape| Panels {
                groups: shape.groups,
                columns: shape.outputs,
                depth: shape.depth(),
                width: 1,
                interleave: 1,
            },
            operand: Self::whole_panels,
            transform: None,
        }
    }

    /// The usual `operand`.
    pub fn whole_panels(panels: Panels, dtype: DType) -> Layout {
        Layout::dense(dtype, &panels.dims())
    }

    pub fn layout(&self, set: KernelSet, shape: &ConvShape) -> Layout {
        (self.operand)((self.panels)(set, shape), shape.dtype)
    }
}

/// All that the choice of an algorithm depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConvShape {
    pub window: Window,
    pub groups: usize,
    /// Channels in a group.
    pub inputs: usize,
    pub outputs: usize,
    pub batch: usize,
    /// The output's depth, height and width.
    pub size: [usize; 3],
    /// Of the images and weights if they are floats. It is int8 for an integer convolution.
    pub dtype: DType,
    /// Whether the images' channels may lie apart.
    pub on_planes: bool,
    /// Whether integer weights are light, and have no zero point.
    pub has_small_sums: bool,
}

impl ConvShape {
    /// More than any operand holds, and few enough that no size of panels overflows.
    const MOST_WEIGHTS: usize = 1 << 31;

    pub fn of(conv: &Convolution, input: &Layout, output: &Layout) -> Result<Self, Refusal> {
        let &Convolution { window, groups, quantization, .. } = conv;
        window.check()?;
        let (&[_, _, _, _, channels], &[batch, depth, height, width, features]) = (&input.dims[..], &output.dims[..])
        else {
            return Err("an image does not have five axes");
        };
        require!(
            groups > 0 && channels > 0 && features > 0 && channels % groups == 0 && features % groups == 0,
            "the groups do not divide the channels"
        );
        let weights = window.taps().saturating_mul(channels / groups).saturating_mul(features);
        require!(weights <= Self::MOST_WEIGHTS, "there are too many weights");
        Ok(Self {
            window,
            groups,
            inputs: channels / groups,
            outputs: features / groups,
            batch,
            size: [depth, height, width],
            dtype: if quantization.is_some() { DType::I8 } else { output.dtype },
            on_planes: conv.packing == Packing::Planar,
            has_small_sums: quantization.is_some_and(|own| own.light_weights && !own.asymmetric),
        })
    }

    /// Products summed into each output.
    pub fn depth(&self) -> usize {
        self.window.taps() * self.inputs
    }

    pub fn channels(&self) -> usize {
        self.groups * self.inputs
    }

    /// Of one image of the batch.
    pub fn pixels(&self) -> usize {
        self.size.iter().product()
    }

    pub fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.inputs == 1 && self.outputs == 1
    }

    pub fn has_floats_last(&self) -> bool {
        matches!(self.dtype, DType::F32 | DType::F16) && !self.on_planes
    }

    pub fn has_bytes_last(&self) -> bool {
        self.dtype == DType::I8 && !self.on_planes
    }
}

/// A convolution whose shape its algorithm supports, with an input for every slot and weights in that one's layout.
#[non_exhaustive]
pub struct ConvCall<'a> {
    pub cpu: Cpu,
    pub conv: &'a Convolution,
    pub shape: ConvShape,
    pub inputs: &'a [Layout],
    pub output: &'a Layout,
}

impl ConvCall<'_> {
    pub fn geometry(&self) -> Result<Geometry, Refusal> {
        Geometry::new(self.conv.window, &self.inputs[slot::INPUT], self.output)
    }
}

impl Algorithm {
    /// It allocates nothing itself.
    pub fn build(
        &self,
        cpu: Cpu,
        conv: &Convolution,
        inputs: &[Layout],
        output: &Layout,
        delivery: Delivery,
    ) -> Result<(), Refusal> {
        require!(inputs.len() == slot::COUNT, "a convolution takes six inputs");
        let shape = ConvShape::of(conv, &inputs[slot::INPUT], output)?;
        require!((self.supports)(cpu.set(), &shape), "the algorithm does not suit the layer");
        let weights = self.weights.layout(cpu.set(), &shape);
        require!(inputs[slot::WEIGHTS].is_dense(weights.dtype, &weights.dims), "the weights are misshapen");
        (self.construct)(&ConvCall { cpu, conv, shape, inputs, output }, delivery)
    }
}
