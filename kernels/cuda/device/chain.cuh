// A convolution, and the depthwise layer or the pooling that slides over its result. A block's rows are a patch of that
// result, which it keeps in shared memory. Patches overlap as the windows do, and the last ones are moved back inside.

template <class P> struct KeptResults : Channels<P> {
    const Shared start;

    DEVICE KeptResults(const Arguments& arguments, Block block, unsigned column)
        : Channels<P>(arguments, block, column), start(patch() + (column - block.left) * sizeof(typename P::Output)) {}

    static DEVICE Shared patch() { return shared_memory<Pipeline<P>::BYTES>() + P::Tile::FINISH_BYTES; }

    template <class Sum> DEVICE void store(unsigned row, const Sum (&sums)[P::RUN], int row_sum, const typename Channels<P>::Addends& addends) const {
        store_shared(start + row * P::KEPT_PITCH, this->template finished<P::RUN>(sums, row_sum, addends).packets[0]);
    }
};

template <class Q, class Load> DEVICE void slide(const Arguments& arguments, unsigned pixel, unsigned, unsigned channel, Load load, Choice<true>) {
    pool_pixel<Q>(arguments, pixel, channel, load);
}

template <class Q, class Load> DEVICE void slide(const Arguments& arguments, unsigned pixel, unsigned x, unsigned channel, Load load, Choice<false>) {
    Arguments own = arguments;
#pragma unroll
    for (int slot = WEIGHTS; slot <= RESIDUAL; slot++) own.inputs[slot] = arguments.in<char>(slot + SLOPES);
    depthwise_strip<Q>(own, pixel, x, channel, load);
}

// Blocks are numbered by image, then by patch and columns.
template <class P> DEVICE void multiply_and_slide(const Arguments& arguments) {
    typedef typename P::Second Q;
    typedef typename P::Output Kept;
    constexpr int HEIGHT = Q::OUT_Y::MOST, WIDTH = Q::OUT_X::MOST, DOWN = divide_up(HEIGHT, P::TAKEN_Y), ACROSS = divide_up(WIDTH, P::TAKEN_X);
    constexpr unsigned PANELS = divide_up(P::N::MOST, P::Tile::COLUMNS);
    const unsigned patch = arguments.block() / PANELS, image = patch / ACROSS / DOWN;
    const int top = patch / ACROSS % DOWN * P::TAKEN_Y, left = patch % ACROSS * P::TAKEN_X;
    const int patch_top = minimum(maximum(top * Q::STEP_Y - Q::pad_y(arguments), 0), (int)EXTENT(OUT_Y) - P::PATCH_Y);
    const int patch_left = minimum(maximum(left * Q::STEP_X - Q::pad_x(arguments), 0), (int)EXTENT(OUT_X) - P::PATCH_X);
    const unsigned corner = (image * EXTENT(OUT_Y) + patch_top) * EXTENT(OUT_X) + patch_left;

    const Block block = {0, 0, 0, arguments.block() % PANELS * P::Tile::COLUMNS};
    Pipeline<P> pipeline(arguments, block, [&](unsigned row) { return corner + row / P::PATCH_X * EXTENT(OUT_X) + row % P::PATCH_X; });
    pipeline.run(arguments, block);
    __syncthreads();
    pipeline.tile.template finish<P, KeptResults<P>>(arguments, block, pipeline.shared);
    __syncthreads();

    const int origin = patch_top * Q::STRIDE_Y + patch_left * Q::STRIDE_X + block.left;
    auto load = [&](int offset) {
        Vector<Kept, Q::RUN, Q::RUN> run;
        load_shared(run.packets[0], KeptResults<P>::patch() + (offset - origin) * (int)sizeof(Kept));
        return run;
    };
    constexpr unsigned RUNS = P::Tile::COLUMNS / Q::RUN, STRIPS = P::TAKEN_X / Q::STRIP;
#pragma unroll 1
    for (unsigned task = threadIdx.x; task < P::TAKEN_Y * STRIPS * RUNS; task += THREADS) {
        const unsigned channel = block.left + task % RUNS * Q::RUN, x = left + task / RUNS % STRIPS * Q::STRIP, y = top + task / RUNS / STRIPS;
        if (channel < EXTENT(N) && x < WIDTH && y < HEIGHT) slide<Q>(arguments, (image * HEIGHT + y) * WIDTH + x, x, channel, load, Choice<P::POOLS>());
    }
}
