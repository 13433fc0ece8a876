//! The network that `edge-run` benchmarks when given none: MobileNetV2's layers, with seeded weights.

use edge_engine::tooling::{Attribute, DType, Writer};

/// Expansion, output channels, blocks and first stride of each stage (Sandler et al. 2018, table 2).
const STAGES: [(i64, i64, usize, i64); 7] =
    [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)];

struct Network {
    writer: Writer,
    random: fastrand::Rng,
    /// The latest tensor, and its channels.
    last: String,
    channels: i64,
}

impl Network {
    /// Scaled so that activations keep their size from layer to layer.
    fn weights(&mut self, shape: &[i64]) -> String {
        let bound = (3.0 / shape[1..].iter().product::<i64>() as f32).sqrt();
        let values: Vec<_> =
            (0..shape.iter().product()).map(|_: i64| bound * (2.0 * self.random.f32() - 1.0)).collect();
        self.writer.floats(shape, &values)
    }

    fn conv(&mut self, outputs: i64, size: i64, stride: i64, groups: i64) -> &mut Self {
        let weights = self.weights(&[outputs, self.channels / groups, size, size]);
        let bias = self.weights(&[outputs]);
        let strides = [stride; 2];
        let pads = [size / 2; 4];
        let attributes = [
            ("strides", Attribute::Ints(&strides)),
            ("pads", Attribute::Ints(&pads)),
            ("group", Attribute::Int(groups)),
        ];
        self.last = self.writer.node("Conv", &[&self.last, &weights, &bias], attributes);
        self.channels = outputs;
        self
    }

    fn relu6(&mut self) {
        let [low, high] = [0.0, 6.0].map(|bound| self.writer.floats(&[], &[bound]));
        self.last = self.writer.node("Clip", &[&self.last, &low, &high], []);
    }

    fn block(&mut self, expansion: i64, outputs: i64, stride: i64) {
        let input = self.last.clone();
        let inputs = self.channels;
        let hidden = self.channels * expansion;
        if expansion > 1 {
            self.conv(hidden, 1, 1, 1).relu6();
        }
        self.conv(hidden, 3, stride, hidden).relu6();
        self.conv(outputs, 1, 1, 1);
        if stride == 1 && inputs == outputs {
            self.last = self.writer.node("Add", &[&input, &self.last], []);
        }
    }
}

/// As an ONNX file.
pub fn network() -> Vec<u8> {
    let mut writer = Writer::default();
    let last = writer.input("image", DType::F32, &[1, 3, 224, 224]);
    let mut network = Network { writer, random: fastrand::Rng::with_seed(0), last, channels: 3 };
    network.conv(32, 3, 2, 1).relu6();
    for (expansion, outputs, blocks, stride) in STAGES {
        (0..blocks).for_each(|block| network.block(expansion, outputs, if block == 0 { stride } else { 1 }));
    }
    network.conv(1280, 1, 1, 1).relu6();
    let weights = network.weights(&[1000, 1280]);
    let bias = network.weights(&[1000]);
    let Network { mut writer, last, .. } = network;
    let pooled = writer.node("GlobalAveragePool", &[&last], []);
    let features = writer.node("Flatten", &[&pooled], []);
    let scores = writer.node("Gemm", &[&features, &weights, &bias], [("transB", Attribute::Int(1))]);
    writer.output(&scores);
    writer.finish(17)
}
