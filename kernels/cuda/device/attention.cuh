// What both forms of attention share. A block takes some rows, which are the queries of all the heads that share one
// head of keys, through one of PARTS parts of the keys. Its softmax is online, so the scores never exist whole.

enum AttentionSlot { QUERIES, KEYS, VALUES, MASK, OFFSETS };

// The same for each of so many neighbouring lanes.
template <int LANES> DEVICE float highest_among(float value) {
#pragma unroll
    for (int mask = 1; mask < LANES; mask *= 2) value = fmaxf(value, exchange(value, mask));
    return value;
}

template <int LANES> DEVICE float sum_among(float value) {
#pragma unroll
    for (int mask = 1; mask < LANES; mask *= 2) value += exchange(value, mask);
    return value;
}

// The softmax of one row so far. Scores are exponents of two, unless a mask's lowest number would overflow as one.
template <class P> struct Softmax {
    // It starts finite, so that hidden keys give zeros and no NaN.
    float peak = -3.40282347e38f;
    // Of the powers, which are relative to the peak.
    float total = 0;

    // Gives the factor that brings earlier sums to the new peak.
    DEVICE float raise(float score) {
        const float earlier = peak;
        peak = fmaxf(peak, score);
        const float factor = power(earlier);
        total *= factor;
        return factor;
    }

    DEVICE float power(float score) const { return P::HAS_MASK ? decay(score - peak) : power_of_two(score - peak); }

    // Takes in the results of other keys.
    template <int N> DEVICE void join(float (&sums)[N], Softmax other, const float (&other_sums)[N]) {
        const float factor = raise(other.peak), weight = power(other.peak);
        total += weight * other.total;
#pragma unroll
        for (int x = 0; x < N; x++) sums[x] = factor * sums[x] + weight * other_sums[x];
    }
};

// Past the edge, it is the last row again.
template <class P> struct Query : Softmax<P> {
    const typename P::Queries* start;
    const float* mask;
    // It sees so many of the first keys.
    int visible;

    DEVICE Query() {}

    DEVICE Query(const Arguments& arguments, unsigned head, unsigned row) {
        row = minimum(row, EXTENT(ROWS) - 1);
        start = arguments.in<typename P::Queries>(QUERIES) + P::head0(arguments, head) + P::row0(arguments, row);
        mask = arguments.in<float>(MASK) + P::head3(arguments, head) + P::row3(arguments, row);
        visible = EXTENT(LENGTH);
        if (!P::IS_CAUSAL) return;
        const Long offset = arguments.in<Long>(OFFSETS)[P::head4(arguments, head) + P::row4(arguments, row)];
        visible = maximum<Long>(minimum<Long>(minimum<Long>(offset, visible) + row / P::GROUP + 1, visible), 0);
    }

    DEVICE float score(float product, int key, bool may_be_hidden = true) const {
        const float scaled = product * (P::scale() * (P::HAS_MASK ? 1 : 1.44269504f));
        if (may_be_hidden && key >= visible) return -INFINITE;
        if (!P::HAS_MASK) return scaled;
        const float own = mask[key * P::MASK_STRIDE];
        return !P::MASK_REPLACES ? scaled + own : own == 0 ? scaled : own;
    }
};

// Blocks are numbered by head, then by part and rows.
template <class P> struct Attending {
    unsigned head, part, top;
    // Its keys.
    int first, end;
    const typename P::Keys* keys;
    const typename P::Values* values;

    DEVICE Attending(const Arguments& arguments) {
        const unsigned down = divide_up(EXTENT(ROWS), P::BLOCK_ROWS);
        top = arguments.block() % down * P::BLOCK_ROWS;
        part = arguments.block() / down % P::PARTS;
        head = arguments.block() / down / P::PARTS;
        keys = arguments.in<typename P::Keys>(KEYS) + P::head1(arguments, head);
        values = arguments.in<typename P::Values>(VALUES) + P::head2(arguments, head);
        const int most_seen = P::LAST_SEES_MOST ? Query<P>(arguments, head, top + P::BLOCK_ROWS - 1).visible : EXTENT(LENGTH);
        const int length = divide_up(most_seen, P::STAGE_KEYS * P::PARTS) * P::STAGE_KEYS;
        first = part * length;
        end = minimum(first + length, most_seen);
    }
};

// RUN results of a row. Until all parts are joined they lie in the workspace, each with its softmax.
template <class P> struct Attended {
    static constexpr int RUN = P::RUN, RUNS = divide_up(P::COLUMNS, RUN);
    typedef Vector<float, RUN + 4, 4> Stored;
    unsigned head, row, column;
    Softmax<P> softmax;
    float sums[RUN];

    DEVICE float* place(const Arguments& arguments, unsigned part) const {
        return (float*)arguments.workspace + (((head * EXTENT(ROWS) + row) * P::PARTS + part) * RUNS + column / RUN) * (RUN + 4);
    }

    DEVICE void store_part(const Arguments& arguments, unsigned part) {
        if (row >= EXTENT(ROWS) || column >= P::COLUMNS) return;
        if (P::PARTS == 1) return store(arguments);
        Stored stored = {};
#pragma unroll
        for (int x = 0; x < RUN; x++) stored.at[x] = sums[x];
        stored.at[RUN] = softmax.peak;
        stored.at[RUN + 1] = softmax.total;
        stored.store(place(arguments, part));
    }

    DEVICE void store(const Arguments& arguments) {
        typedef typename P::Output Output;
        const bool is_zero = softmax.total == 0 && (P::BLIND_GIVES_ZEROS || EXTENT(LENGTH) == 0);
        const float factor = is_zero ? 0 : 1 / softmax.total;
#pragma unroll
        for (int x = 0; x < RUN; x++) sums[x] = sizeof(Output) == 2 ? clamp(sums[x] * factor, -65504, 65504) : sums[x] * factor;
        Vector<Output, RUN, P::OUTPUT_ALIGNED> run;
        narrow(run, sums, 0);
        run.store(arguments.out<Output>() + P::head5(arguments, head) + P::row5(arguments, row) + column, P::COLUMNS % RUN ? P::COLUMNS - column : RUN);
    }
};

// The launch after blocks that took parts. They are joined in order, so that every run of the model agrees.
template <class P> DEVICE void join_attended(const Arguments& arguments) {
    typedef Attended<P> Run;
    const unsigned line = arguments.thread() / Run::RUNS;
    if (line >= EXTENT(HEADS) * EXTENT(ROWS)) return;
    Run run = {line / EXTENT(ROWS), line % EXTENT(ROWS), arguments.thread() % Run::RUNS * Run::RUN};
#pragma unroll 4
    for (unsigned part = 0; part < P::PARTS; part++) {
        const auto stored = Run::Stored::load(run.place(arguments, part));
        float sums[Run::RUN];
#pragma unroll
        for (int x = 0; x < Run::RUN; x++) sums[x] = stored.at[x];
        run.softmax.join(run.sums, {stored.at[Run::RUN], stored.at[Run::RUN + 1]}, sums);
    }
    run.store(arguments);
}
