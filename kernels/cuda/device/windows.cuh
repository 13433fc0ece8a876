// Windows over channels-last tensors, and pooling.

// A position in the input, or outside it.
template <class P> struct Tap {
    int batch_offset, z, y, x;

    // The first tap of one output pixel's window.
    static DEVICE Tap corner(const Arguments& arguments, unsigned pixel) {
        const unsigned line = pixel / EXTENT(OUT_X), plane = line / EXTENT(OUT_Y);
        const int x = pixel % EXTENT(OUT_X), y = line % EXTENT(OUT_Y), z = plane % EXTENT(OUT_Z), batch = plane / EXTENT(OUT_Z);
        return {batch * P::BATCH_STRIDE, z * P::STEP_Z - P::pad_z(arguments), y * P::STEP_Y - P::pad_y(arguments), x * P::STEP_X - P::pad_x(arguments)};
    }

    // A window's taps, counted on each axis.
    static DEVICE Tap numbered(unsigned number) {
        const unsigned line = P::SIZE_Z * P::SIZE_Y == 1 ? 0 : number / P::SIZE_X, plane = P::SIZE_Z == 1 ? 0 : line / P::SIZE_Y;
        return {0, (int)plane, (int)(line - plane * P::SIZE_Y), P::SIZE_X == 1 ? 0 : (int)(number - line * P::SIZE_X)};
    }

    DEVICE Tap moved_by(Tap taps) const { return {batch_offset, z + taps.z * P::DILATION_Z, y + taps.y * P::DILATION_Y, x + taps.x * P::DILATION_X}; }

    DEVICE bool is_inside(const Arguments& arguments) const {
        return (!P::IS_PADDED_Z || z < EXTENT(IN_Z)) && (!P::IS_PADDED_Y || y < EXTENT(IN_Y)) && (!P::IS_PADDED_X || x < EXTENT(IN_X));
    }

    DEVICE int offset() const { return batch_offset + z * P::STRIDE_Z + y * P::STRIDE_Y + x * P::STRIDE_X; }
};

// RUN channels of a pixel. `load(offset)` gives a run of the input.
template <class P, class Load> DEVICE void pool_pixel(const Arguments& arguments, unsigned pixel, unsigned channel, Load load) {
    typedef typename P::Input Input;
    constexpr int RUN = P::RUN;
    const Tap<P> corner = Tap<P>::corner(arguments, pixel);
    float totals[RUN];
#pragma unroll
    for (int x = 0; x < RUN; x++) totals[x] = P::IS_AVERAGE || sizeof(Input) == 1 ? 0 : -INFINITE;
    int counted = 0;
    for (int number = 0; number < P::SIZE_Z * P::SIZE_Y * P::SIZE_X; number++) {
        const Tap<P> tap = corner.moved_by(Tap<P>::numbered(number));
        counted += P::counts(arguments, tap.z, tap.y, tap.x);
        if (!tap.is_inside(arguments)) continue;
        const auto values = load(channel + tap.offset());
#pragma unroll
        for (int x = 0; x < RUN; x++) {
            const float value = centred(values, x, P::INPUT_ZERO);
            totals[x] = P::IS_AVERAGE ? totals[x] + value : fmaxf(totals[x], value);
        }
    }
#pragma unroll
    for (int x = 0; x < RUN; x++) totals[x] = P::IS_AVERAGE ? __fmul_rn(totals[x], P::scale() / maximum(counted, 1)) : totals[x];
    Vector<Input, RUN, P::OUTPUT_ALIGNED> run;
    narrow(run, totals, P::OUTPUT_ZERO);
    run.store(arguments.out<Input>() + channel + P::pixel0(arguments, pixel));
}

template <class P> DEVICE void pool(const Arguments& arguments) {
    if (arguments.thread() >= EXTENT(ELEMENTS)) return;
    const unsigned runs = EXTENT(CHANNELS) / P::RUN;
    auto load = [&](int offset) { return load_run<P::RUN, P::RUN>(arguments.in<typename P::Input>(0) + offset); };
    pool_pixel<P>(arguments, arguments.thread() / runs, arguments.thread() % runs * P::RUN, load);
}
