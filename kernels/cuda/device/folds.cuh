// Reductions, softmax and normalisation, with the steps beside them. LANES neighbouring lanes share a row, and take turns
// at its runs. `P::feed` computes a run as it is read, and `P::finish` takes a result on to the output.

template <class P> struct FoldedRow {
    static constexpr int RUN = P::RUN, STEP = RUN * P::LANES, TRIPS = divide_up(P::LENGTH::MOST, STEP);
    // A short row that is read again stays in registers.
    static constexpr bool IS_KEPT = P::SWEEPS && TRIPS * RUN <= 32 && TRIPS > 0;
    typedef Vector<typename P::Input, RUN, RUN> Run;
    const Arguments& arguments;
    // Where a resized row keeps its source, with the other rows' between its elements.
    const Shared source = P::SOURCE_LENGTH ? shared_memory<4 * THREADS * greatest(P::SOURCE_LENGTH, 1)>() + 4 * threadIdx.x : 0;
    const unsigned first = threadIdx.x % P::LANES * RUN;
    const bool exists = has_row(arguments);
    // Lanes without a row must still meet the others of their warp.
    const unsigned number = exists ? own_row(arguments) : 0;
    Run kept[IS_KEPT ? TRIPS : 1];

    static DEVICE unsigned own_row(const Arguments& arguments) { return arguments.block() * (THREADS / P::LANES) + threadIdx.x / P::LANES; }
    static DEVICE bool has_row(const Arguments& arguments) { return own_row(arguments) < EXTENT(ROWS) && P::is_present(arguments, own_row(arguments)); }
    static DEVICE bool is_idle(const Arguments& arguments) { return P::LANES % 32 < 2 && !has_row(arguments); }

    DEVICE FoldedRow(const Arguments& arguments) : arguments(arguments) {
#pragma unroll 4
        for (int index = 0; index < P::SOURCE_LENGTH; index++) {
            store_shared(source + 4 * THREADS * index, Words<1>{{__float_as_uint(P::source(arguments, number, index))}});
        }
#pragma unroll
        for (int trip = 0; trip < (IS_KEPT ? TRIPS : 0); trip++) {
            if (first + trip * STEP < EXTENT(LENGTH)) kept[trip] = P::feed(arguments, number, first + trip * STEP, source);
        }
    }

    // Calls `visit(index, run)` for this lane's runs, in groups that `close` ends.
    template <class Visit, class Close> DEVICE void each(Visit visit, Close close) const {
#pragma unroll
        for (int trip = 0; trip < (IS_KEPT ? TRIPS : 0); trip++) {
            if (first + trip * STEP < EXTENT(LENGTH)) visit(first + trip * STEP, kept[trip]);
        }
        if (IS_KEPT) return close();
        for (unsigned group = first; group < EXTENT(LENGTH); group += 64 * STEP) {
            const unsigned end = minimum(group + 64 * STEP, EXTENT(LENGTH));
#pragma unroll 4
            for (unsigned index = group; index < end; index += STEP) visit(index, P::feed(arguments, number, index, source));
            close();
        }
    }

    // Combines the elements of `terms(index, run)` over the row, and gives every lane the result.
    template <class T, class Terms, class Combine> DEVICE T fold(const T identity, Terms terms, Combine combine) const {
        T total = identity, part = identity;
        auto add = [&](unsigned index, const Run& run) {
            const auto own = terms(index, run);
#pragma unroll
            for (int x = 0; x < RUN; x++) part = combine(part, own.at[x]);
        };
        // Terms meet in groups before they join the total, which keeps long sums accurate.
        each(add, [&] { total = combine(total, part), part = identity; });
#pragma unroll
        for (int mask = P::LANES / 2; mask > 0; mask /= 2) total = combine(total, exchange(total, mask));
        return total;
    }

    template <class Term> DEVICE float sum(Term term) const {
        return fold(0.0f, [&](unsigned, const Run& run) { return each_of(run, term); }, [](float a, float b) { return a + b; });
    }

    template <class T, int ALIGNED, class Function> static DEVICE auto each_of(const Vector<T, RUN, ALIGNED>& run, Function function) {
        Vector<decltype(function(run.at[0])), RUN, RUN> results;
#pragma unroll
        for (int x = 0; x < RUN; x++) results.at[x] = function(run.at[x]);
        return results;
    }

    // What becomes of the row that `results(index, run)` gives.
    template <class Results> DEVICE void conclude(Results results, Choice<false>) const {
        if (exists) each([&](unsigned index, const Run& run) { P::finish(arguments, number, index, results(index, run)); }, [] {});
    }

    template <class Results> DEVICE void conclude(Results results, Choice<true>) const {
        typedef typename P::Total Total;
        auto terms = [&](unsigned index, const Run& run) {
            return each_of(P::weigh(arguments, number, index, results(index, run)), [](typename P::Term value) { return P::widen(value); });
        };
        const Total total = fold(P::identity(), terms, [](Total a, Total b) { return P::combine(a, b); });
        Vector<typename P::Reduced, 1, 1> result;
        result.at[0] = convert<typename P::Reduced>(total / P::divisor(arguments));
        if (exists && first == 0) P::finish(arguments, number, 0, result);
    }
};

template <int TAPS, int ALIGNED> DEVICE float weighted_source(Shared source, Vector<int, TAPS, ALIGNED> positions, Vector<float, TAPS, ALIGNED> weights) {
    float sum = 0;
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) {
        Words<1> word;
        load_shared(word, source + 4 * THREADS * positions.at[tap]);
        sum += weights.at[tap] * __uint_as_float(word.at[0]);
    }
    return sum;
}

template <class P> DEVICE void reduce(const Arguments& arguments) {
    if (FoldedRow<P>::is_idle(arguments)) return;
    FoldedRow<P>(arguments).conclude([](unsigned, const typename FoldedRow<P>::Run& run) { return run; }, Choice<true>());
}

template <class P> DEVICE void softmax(const Arguments& arguments) {
    typedef FoldedRow<P> Row;
    if (Row::is_idle(arguments)) return;
    const Row row(arguments);
    const float most = row.fold(-INFINITE, [](unsigned, const typename Row::Run& run) { return run; }, [](float a, float b) { return fmaxf(a, b); });
    const float total = row.sum([=](float value) { return decay(value - most); });
    const float scale = P::LOGARITHMIC ? logf(total) : 1 / total;
    auto share = [=](float value) { return P::LOGARITHMIC ? value - most - scale : decay(value - most) * scale; };
    row.conclude([&](unsigned, const typename Row::Run& run) { return Row::each_of(run, share); }, Choice<P::REDUCES>());
}

template <class P> DEVICE void normalize(const Arguments& arguments) {
    typedef FoldedRow<P> Row;
    if (Row::is_idle(arguments)) return;
    const Row row(arguments);
    const float mean = P::CENTRED ? row.sum([](float value) { return value; }) / EXTENT(LENGTH) : 0;
    const float variance = row.sum([=](float value) { return (value - mean) * (value - mean); }) / EXTENT(LENGTH);
    const float scale = 1 / sqrtf(variance + P::epsilon());
    auto results = [&](unsigned index, typename Row::Run run) {
        const auto factors = load_run<P::RUN, P::AFFINE_ALIGNED>(arguments.in<float>(P::AFFINE_SLOT) + index);
        const auto shifts = load_run<P::RUN, P::AFFINE_ALIGNED>(arguments.in<float>(P::AFFINE_SLOT + 1) + index);
#pragma unroll
        for (int x = 0; x < P::RUN; x++) run.at[x] = (run.at[x] - mean) * scale * factors.at[x] + shifts.at[x];
        return run;
    };
    row.conclude(results, Choice<P::REDUCES>());
}
