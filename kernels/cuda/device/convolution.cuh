// Convolutions. Operands are those of the CPU kernels.

// What N input channels read outside the input.
template <class P, int N> DEVICE Vector<typename P::Input, N, N> outside(const Arguments& arguments, int channel) {
    typedef Vector<typename P::Input, N, N> Values;
    if (P::HAS_PADDING) return Values::load(arguments.in<typename P::Input>(PADDING) + channel);
    Values zeros;
#pragma unroll
    for (int word = 0; word < sizeof zeros.words / 4; word++) zeros.words[word] = P::INPUT_ZERO * 0x01010101u;
    return zeros;
}

// A copy can fill in only zeros, so it takes any other zero point from here.
template <unsigned BYTE> __device__ const Words<4> REPEATED = {{BYTE * 0x01010101, BYTE * 0x01010101, BYTE * 0x01010101, BYTE * 0x01010101}};

// A bit for each of an axis's taps that lies outside it.
template <int SIZE, int DILATION> DEVICE unsigned taps_outside(int first, int size) {
    auto taps_before = [=](int edge) { return minimum(divide_up(maximum(edge - first, 0), DILATION), (unsigned)SIZE); };
    return (1u << SIZE) - 1 - (1u << taps_before(size)) + (1u << taps_before(0));
}

// The left source of a convolution's product. Its lines are pixels, and its depth runs over taps and then PITCH
// channels. Those from INPUTS on may hold anything, and are read as zeros. WHOLE is as for `Matrix`.
template <class P, int WHOLE> struct Windows {
    typedef typename P::Input Input;
    static constexpr int PIECE = WHOLE ? WHOLE : 16, PER_PIECE = PIECE / sizeof(Input), TAPS = P::SIZE_Z * P::SIZE_Y * P::SIZE_X;
    static constexpr bool IS_GATHERED = !WHOLE, LINES_ARE_NEIGHBOURS = false;
    // With a bit for each tap on each axis, one instruction says whether a tap is inside.
    static constexpr bool HAS_MASKS = P::SIZE_Z + P::SIZE_Y + P::SIZE_X <= 32;
    static constexpr bool SHARES_LINES = WHOLE && HAS_MASKS && (P::IS_PADDED_Z || P::IS_PADDED_Y || P::IS_PADDED_X);
    // Where the products take only signed bytes, these are moved down by 128.
    static constexpr unsigned FLIP = P::FLIPS ? 0x80808080 : 0;
    struct Line { Tap<P> corner; int offset; unsigned outside; };
    struct Depth { unsigned k; Tap<P> taps; int channel; const Input* start; unsigned mask; bool exists; int bytes; };
    const Arguments& arguments;
    const unsigned group;

    static DEVICE unsigned join(unsigned z, unsigned y, unsigned x) { return (z << P::SIZE_Y % 32 | y) << P::SIZE_X % 32 | x; }

    DEVICE Line line(unsigned pixel) const {
        const Tap<P> corner = Tap<P>::corner(arguments, pixel);
        const unsigned z = P::IS_PADDED_Z ? taps_outside<P::SIZE_Z % 32, P::DILATION_Z>(corner.z, EXTENT(IN_Z)) : 0;
        const unsigned y = P::IS_PADDED_Y ? taps_outside<P::SIZE_Y % 32, P::DILATION_Y>(corner.y, EXTENT(IN_Y)) : 0;
        const unsigned x = P::IS_PADDED_X ? taps_outside<P::SIZE_X % 32, P::DILATION_X>(corner.x, EXTENT(IN_X)) : 0;
        return {corner, P::window0(arguments, pixel), join(z, y, x)};
    }

    // With masks, the corner is not needed.
    static DEVICE Line line_of_lane(const Line& own, unsigned lane) { return {{}, (int)from_lane(own.offset, lane), from_lane(own.outside, lane)}; }

    DEVICE Depth depth(unsigned k) const {
        // Where a stage lies within one tap, the whole block can work that out as one.
        const unsigned number = TAPS == 1 ? 0 : P::PITCH % P::DEPTH == 0 ? k / P::DEPTH / greatest(P::PITCH / P::DEPTH, 1) : k / P::PITCH;
        const int own = WHOLE && P::PITCH == PER_PIECE ? 0 : k - number * P::PITCH, channel = group * P::INPUTS + own;
        const Tap<P> taps = Tap<P>::numbered(number), first = {0, -P::pad_z(arguments), -P::pad_y(arguments), -P::pad_x(arguments)};
        return {k, taps, channel, settled(arguments.in<Input>(INPUT) + (first.moved_by(taps).offset() + channel)),
                join(1u << taps.z % 32u, 1u << taps.y % 32u, 1u << taps.x % 32u), P::K::is_multiple_of(P::DEPTH * P::PARTS) || k < EXTENT(K),
                P::PITCH == P::INPUTS ? PIECE : minimum((P::INPUTS - own) * (int)sizeof(Input), PIECE)};
    }

    DEVICE bool is_inside(const Line& line, const Depth& depth) const {
        return HAS_MASKS ? !(line.outside & depth.mask) : line.corner.moved_by(depth.taps).is_inside(arguments);
    }

    static DEVICE const Input* address(const Line& line, const Depth& depth) { return depth.start + (typename P::Offset)line.offset; }

    static DEVICE Words<PIECE / 4> cut(Words<PIECE / 4> piece, int bytes) {
#pragma unroll
        for (int word = 0; word < PIECE / 4; word++) {
            const int kept = bytes - 4 * word;
            if (P::PITCH != P::INPUTS) piece.at[word] &= kept >= 4 ? ~0u : kept <= 0 ? 0 : (1u << 8 * kept) - 1;
        }
        return piece;
    }

    DEVICE void copy(Shared to, const Line& line, const Depth& depth) const {
        constexpr bool IS_READ_AGAIN = TAPS > 1 && P::PITCH * sizeof(Input) <= 128;
        constexpr bool PADS_WITH_ZEROS = !P::HAS_PADDING && P::INPUT_ZERO == 0;
        const Input* padding = P::HAS_PADDING ? arguments.in<Input>(PADDING) + depth.channel : (const Input*)&REPEATED<P::INPUT_ZERO>;
        const Input* from = PADS_WITH_ZEROS || is_inside(line, depth) ? address(line, depth) : padding;
        copy_async<PIECE, IS_READ_AGAIN>(to, from, depth.exists && (!PADS_WITH_ZEROS || is_inside(line, depth)) ? depth.bytes : 0);
    }

    DEVICE void read(Words<PIECE / 4>& to, const Line& line, const Depth& depth) const {
        to = {};
        if (depth.exists && (P::HAS_PADDING || P::INPUT_ZERO != 0)) to = outside<P, PER_PIECE>(arguments, depth.channel).packets[0];
        if (depth.exists && is_inside(line, depth)) load_input(to, address(line, depth));
        to = cut(to, depth.bytes);
    }

    DEVICE Words<4> gather(const Line& line, const Depth& depth) const {
        return gather_chunk<Input>(depth.k, EXTENT(K), [&](unsigned k) {
            const Depth own = this->depth(k);
            return is_inside(line, own) ? load_global(address(line, own)) : outside<P, 1>(arguments, own.channel).at[0];
        });
    }
};

// RUN channels of a strip of pixels, whose windows share their loads. `load(offset)` gives a run of the input.
template <class P, class Load> DEVICE void depthwise_strip(const Arguments& arguments, unsigned pixel, unsigned x, unsigned channel, Load load) {
    constexpr int RUN = P::RUN, STRIP = P::STRIP;
    constexpr int SPAN = (STRIP - 1) * P::STEP_X + (P::SIZE_X - 1) * P::DILATION_X + 1;
    const Tap<P> corner = Tap<P>::corner(arguments, pixel);
    const auto* weights = arguments.in<typename P::Weight>(WEIGHTS) + channel;
    const auto padding = outside<P, RUN>(arguments, channel);

    typename P::Sum sums[STRIP][RUN] = {};
    Vector<Half, greatest(RUN, 2), 2> parts[STRIP] = {};
#pragma unroll P::UNROLLED_LINES
    for (int line = 0; line < P::SIZE_Z * P::SIZE_Y; line++) {
        const Tap<P> first = corner.moved_by(Tap<P>::numbered(line * P::SIZE_X));
        auto read = [&](int column) {
            Tap<P> tap = first;
            tap.x += column;
            // A strip may pass the output's edge, and so the input's.
            const bool is_inside = tap.is_inside(arguments) && (SPAN == 1 || tap.x < EXTENT(IN_X));
            auto value = padding;
            if (is_inside) value = load(channel + tap.offset());
            return value;
        };
        // Loads from shared memory are never merged, so a short line is read once beforehand.
        constexpr bool IS_HELD = P::UNROLL == P::SIZE_X && SPAN <= STRIP * P::SIZE_X;
        Vector<typename P::Input, RUN, RUN> held[IS_HELD ? SPAN : 1];
#pragma unroll
        for (int column = 0; column < (IS_HELD ? SPAN : 0); column++) held[column] = read(column);
#pragma unroll P::UNROLL
        for (int across = 0; across < P::SIZE_X; across++) {
            const auto weight = Vector<typename P::Weight, RUN, RUN>::load(weights + (line * P::SIZE_X + across) * EXTENT(N));
#pragma unroll
            for (int at = 0; at < STRIP; at++) {
                const int column = at * P::STEP_X + across * P::DILATION_X;
                const auto value = IS_HELD ? held[column] : read(column);
#pragma unroll
                for (int lane = 0; lane < RUN; lane++) {
                    if (P::LINES_IN_HALVES == 0) sums[at][lane] += (P::widen(value.at[lane]) - P::INPUT_ZERO) * P::widen(weight.at[lane]);
                    else if (lane % 2 == 0) parts[at].words[lane / 2] = multiply_add_halves(value.words[lane / 2], weight.words[lane / 2], parts[at].words[lane / 2]);
                }
            }
        }
        if (P::LINES_IN_HALVES == 0 || (line + 1) % greatest(P::LINES_IN_HALVES, 1) != 0) continue;
#pragma unroll
        for (int at = 0; at < STRIP * RUN; at++) {
            const float part = to_float(parts[at / RUN].at[at % RUN]);
            // Overflows of both signs must not make a NaN.
            sums[at / RUN][at % RUN] = P::LINES_IN_HALVES == P::SIZE_Z * P::SIZE_Y ? part : sums[at / RUN][at % RUN] + clamp(part, -131008, 131008);
        }
#pragma unroll
        for (int at = 0; at < STRIP; at++) parts[at] = {};
    }
    const Channels<P> results(arguments, {}, channel);
#pragma unroll
    for (int at = 0; at < STRIP; at++) {
        if (x + at < EXTENT(OUT_X)) results.store(pixel + at, sums[at], 0, results.addends(pixel + at));
    }
}

template <class P> DEVICE void depthwise(const Arguments& arguments) {
    const unsigned runs = EXTENT(N) / P::RUN, strips = divide_up(EXTENT(OUT_X), P::STRIP), line = arguments.thread() / runs / strips;
    if (line >= EXTENT(LINES)) return;
    const unsigned x = arguments.thread() / runs % strips * P::STRIP, pixel = line * EXTENT(OUT_X) + x;
    auto load = [&](int offset) { return load_run<P::RUN, P::RUN>(arguments.in<typename P::Input>(INPUT) + offset); };
    depthwise_strip<P>(arguments, pixel, x, arguments.thread() % runs * P::RUN, load);
}

// Neighbouring blocks take the same place in each phase of a transposed convolution.
template <class P> DEVICE void multiply_phases(Arguments arguments) {
    const unsigned phase = arguments.block() % EXTENT(PHASES);
    arguments.first_block = arguments.block() / EXTENT(PHASES) - blockIdx.x;
    P::multiply_phase(arguments, phase);
}
