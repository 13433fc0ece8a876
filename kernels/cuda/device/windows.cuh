// Convolution and pooling over channels-last tensors. Operands are those of the CPU kernels.

enum Slot { INPUT, WEIGHTS, BIAS, PADDING, SCALES = PADDING, SLOPES, RESIDUAL };

// The first tap of one output pixel's window, which may lie outside the input.
template <class P> struct Corner {
    int batch_offset, z, y, x;

    static DEVICE Corner of(unsigned pixel) {
        int x = pixel % P::OUT_X, y = pixel / P::OUT_X % P::OUT_Y, z = pixel / P::OUT_X / P::OUT_Y % P::OUT_Z;
        int batch = pixel / P::OUT_X / P::OUT_Y / P::OUT_Z;
        return {batch * P::BATCH_STRIDE, z * P::STEP_Z - P::PAD_Z, y * P::STEP_Y - P::PAD_Y, x * P::STEP_X - P::PAD_X};
    }

    DEVICE Corner tap(unsigned number) const {
        int down = number / P::SIZE_X % P::SIZE_Y, deep = number / P::SIZE_X / P::SIZE_Y, across = number % P::SIZE_X;
        return {batch_offset, z + deep * P::DILATION_Z, y + down * P::DILATION_Y, x + across * P::DILATION_X};
    }

    DEVICE bool is_inside() const {
        return !P::IS_PADDED || ((unsigned)z < P::IN_Z && (unsigned)y < P::IN_Y && (unsigned)x < P::IN_X);
    }

    DEVICE int offset() const { return batch_offset + z * P::STRIDE_Z + y * P::STRIDE_Y + x * P::STRIDE_X; }
};

// What turns one output channel's sums into results. Nothing here is contracted, so bytes come out as on the CPU.
template <class P> struct Channel {
    int index;
    float scale, shift, slope;

    static DEVICE Channel of(const Arguments& arguments, int index) {
        Channel channel = {index, 1, 0, 1};
        if (P::IS_INTEGER) channel.scale = arguments.in<float>(SCALES)[index];
        if (P::HAS_OFFSETS) channel.shift = arguments.in<float>(SCALES)[P::OUTPUTS + index];
        if (P::HAS_BIAS && !P::IS_INTEGER) channel.shift = to_float(arguments.in<typename P::Input>(BIAS)[index]);
        if (P::HAS_SLOPES) channel.slope = arguments.in<float>(SLOPES)[index];
        return channel;
    }

    DEVICE void store(const Arguments& arguments, unsigned pixel, float sum) const {
        float value = __fadd_rn(P::IS_INTEGER ? __fmul_rn(sum, scale) : sum, shift), addend = 0;
        if (P::ROUNDS) value = __fmul_rn(clamp(rintf(value), P::rounding_low(), P::rounding_high()), P::rounding_scale());
        if (P::HAS_RESIDUAL) {
            addend = to_float(arguments.in<typename P::Residual>(RESIDUAL)[P::pixel1(pixel) + index]);
            if (P::IS_INTEGER) addend = __fmul_rn(addend - P::RESIDUAL_ZERO, P::residual_scale());
        }
        if (P::HAS_RESIDUAL && !P::RESIDUAL_LAST) value = __fadd_rn(value, addend);
        if (P::HAS_SLOPES) value = value < 0 ? __fmul_rn(value, slope) : value;
        value = P::activate(value);
        if (P::HAS_RESIDUAL && P::RESIDUAL_LAST) value = __fadd_rn(value, addend);
        if (sizeof(typename P::Output) == 1) value = clamp(rintf(__fmul_rn(value, P::output_scale())) + P::OUTPUT_ZERO, 0, 255);
        arguments.out<typename P::Output>()[P::pixel0(pixel) + index] = saturate<typename P::Output>(value);
    }
};

// What an input channel reads outside the input.
template <class P> DEVICE typename P::Input outside(const Arguments& arguments, int channel) {
    typedef typename P::Input Input;
    return P::HAS_PADDING ? arguments.in<Input>(PADDING)[channel] : convert<Input>((Long)P::INPUT_ZERO);
}

// Rows are pixels, and the depth runs over taps and then input channels. Bytes are moved down by 128 to be signed.
template <class P> struct Windows {
    typedef Corner<P> Row;
    typedef typename P::Input Input;
    struct Column { Channel<P> channel; int start, zero; };
    const Arguments& arguments;
    unsigned group;

    DEVICE Row row(int pixel) const { return Row::of(pixel); }

    DEVICE Chunk left(const Row& corner, unsigned k) const {
        const int first = group * P::INPUTS;
        const Input* input = arguments.in<Input>(INPUT) + first;
        if (!P::INPUT_IN_CHUNKS) {
            return gather_chunk<Input>(k, P::K, [&](unsigned at) {
                Row tap = corner.tap(at / P::INPUTS);
                return with_sign(tap.is_inside() ? input[tap.offset() + (int)(at % P::INPUTS)] : outside<P>(arguments, first + at % P::INPUTS));
            });
        }
        const Row tap = corner.tap(k / P::INPUTS);
        const int channel = k % P::INPUTS;
        constexpr unsigned ZEROS = P::INPUT_ZERO * 0x01010101u;
        Chunk chunk = {{ZEROS, ZEROS, ZEROS, ZEROS}};
        if (tap.is_inside()) chunk = *(const Chunk*)(input + tap.offset() + channel);
        else if (P::HAS_PADDING) chunk = *(const Chunk*)(arguments.in<Input>(PADDING) + first + channel);
#pragma unroll
        for (int word = 0; word < 4; word++) chunk.at[word] ^= P::IS_INTEGER ? 0x80808080 : 0;
        return chunk;
    }

    template <class T> static DEVICE T with_sign(T value) { return value; }
    static DEVICE Byte with_sign(Byte value) { return value ^ 128; }

    DEVICE Chunk right(int column, int k) const {
        const Input* weights = arguments.in<Input>(WEIGHTS) + (group * P::N + column) * P::WEIGHTS_STRIDE;
        if (P::WEIGHTS_STRIDE * sizeof(Input) % 16 == 0) return *(const Chunk*)(weights + k);
        return gather_chunk<Input>(k, P::K, [=](int at) { return weights[at]; });
    }

    DEVICE Column column(int index) const {
        Column column = {Channel<P>::of(arguments, group * P::N + index), 0, 0};
        if (P::IS_INTEGER) {
            const unsigned* bias = arguments.in<unsigned>(BIAS) + column.channel.index;
            column.zero = bias[2 * P::OUTPUTS];
            column.start = bias[0] + 128 * (bias[P::OUTPUTS] - bias[2 * P::OUTPUTS] * P::K);
        }
        return column;
    }

    DEVICE void store(const Column& column, int pixel, float sum, int) const { column.channel.store(arguments, pixel, sum); }
    DEVICE void store(const Column& column, int pixel, int sum, int row_sum) const {
        column.channel.store(arguments, pixel, (int)((unsigned)sum + column.start - (unsigned)row_sum * column.zero));
    }
};

template <class P> DEVICE void convolve(const Arguments& arguments) { gemm<P, Windows<P>>(arguments); }

// A thread has LANES channels of a strip of pixels, whose windows share their loads.
template <class P> DEVICE void depthwise(const Arguments& arguments) {
    typedef typename P::Input Input;
    typedef typename P::Sum Sum;
    constexpr int LANES = P::LANES, STRIP = P::STRIP, PACKETS = P::OUTPUTS / LANES, STRIPS = (P::OUT_X + STRIP - 1) / STRIP;
    constexpr int SPAN = (STRIP - 1) * P::STEP_X + (P::SIZE_X - 1) * P::DILATION_X + 1;
    if (arguments.thread() >= P::ELEMENTS) return;
    const int channel = arguments.thread() % PACKETS * LANES, x = arguments.thread() / PACKETS % STRIPS * STRIP;
    const unsigned pixel = arguments.thread() / PACKETS / STRIPS * P::OUT_X + x;
    const Corner<P> corner = Corner<P>::of(pixel);
    const auto* weights = (const Packet<typename P::Weight, LANES>*)arguments.inputs[WEIGHTS] + channel / LANES;

    Sum sums[STRIP][LANES] = {};
    Packet<Input, LANES> padding;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) padding.at[lane] = outside<P>(arguments, channel + lane);
#pragma unroll 1
    for (int line = 0; line < P::SIZE_Z * P::SIZE_Y; line++) {
        const Corner<P> first = corner.tap(line * P::SIZE_X);
        auto read = [&](int column) {
            Corner<P> tap = first;
            tap.x += column;
            // A strip may pass the output's edge, and so the input's.
            bool is_inside = tap.is_inside() && (SPAN == 1 || tap.x < (int)P::IN_X);
            return is_inside ? *(const Packet<Input, LANES>*)(arguments.in<Input>(INPUT) + tap.offset() + channel) : padding;
        };
#pragma unroll P::UNROLL
        for (int across = 0; across < P::SIZE_X; across++) {
            const auto weight = weights[(line * P::SIZE_X + across) * PACKETS];
#pragma unroll
            for (int at = 0; at < STRIP; at++) {
                const auto value = read(at * P::STEP_X + across * P::DILATION_X);
#pragma unroll
                for (int lane = 0; lane < LANES; lane++) sums[at][lane] += (P::widen(value.at[lane]) - P::INPUT_ZERO) * P::widen(weight.at[lane]);
            }
        }
    }
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        const Channel<P> own = Channel<P>::of(arguments, channel + lane);
        const Sum start = P::IS_INTEGER ? arguments.in<int>(BIAS)[channel + lane] : 0;
#pragma unroll
        for (int at = 0; at < STRIP; at++) {
            if (x + at < (int)P::OUT_X) own.store(arguments, pixel + at, sums[at][lane] + start);
        }
    }
}

template <class P> DEVICE void pool(const Arguments& arguments) {
    typedef typename P::Input Input;
    if (arguments.thread() >= P::ELEMENTS) return;
    const int channel = arguments.thread() % P::OUTPUTS, pixel = arguments.thread() / P::OUTPUTS;
    const Corner<P> corner = Corner<P>::of(pixel);
    float total = P::IS_AVERAGE ? 0 : sizeof(Input) == 1 ? 0 : -INFINITE;
    int counted = 0;
    for (int number = 0; number < P::SIZE_Z * P::SIZE_Y * P::SIZE_X; number++) {
        const Corner<P> tap = corner.tap(number);
        counted += P::counts(tap.z, tap.y, tap.x);
        if (tap.is_inside()) {
            float value = to_float(arguments.in<Input>(INPUT)[tap.offset() + channel]);
            total = P::IS_AVERAGE ? total + (value - P::INPUT_ZERO) : fmaxf(total, value);
        }
    }
    if (P::IS_AVERAGE) total = __fmul_rn(total, P::scale() / maximum(counted, 1));
    if (P::IS_AVERAGE && sizeof(Input) == 1) total = clamp(rintf(total) + P::OUTPUT_ZERO, 0, 255);
    arguments.out<Input>()[P::pixel0(pixel) + channel] = convert<Input>(total);
}
