// Kernels that work along one axis, apart from the folds. A row has one thread, or a whole warp if LANES is 32.

template <class P> struct Row {
    const Arguments& arguments;
    unsigned number, lane;

    DEVICE Row(const Arguments& arguments)
        : arguments(arguments), number(arguments.block() * (THREADS / P::LANES) + threadIdx.x / P::LANES), lane(threadIdx.x % P::LANES) {}

    // Combines `term(index)` over the row, and gives every lane the result.
    template <class T, class Term, class Combine> DEVICE T fold(T total, Term term, Combine combine) const {
        for (unsigned index = lane; index < EXTENT(LENGTH); index += P::LANES) total = combine(total, term(index));
        for (int mask = P::LANES / 2; mask > 0; mask /= 2) total = combine(total, exchange(total, mask));
        return total;
    }
};

template <class P> DEVICE void local_response(const Arguments& arguments) {
    const Row<P> row(arguments);
    if (row.number >= EXTENT(ROWS)) return;
    const float* source = arguments.in<float>(0) + P::row1(arguments, row.number);
    for (int index = row.lane; index < EXTENT(LENGTH); index += P::LANES) {
        float squares = 0;
        for (int other = maximum(index - (P::SIZE - 1) / 2, 0); other <= index + P::SIZE / 2 && other < EXTENT(LENGTH); other++) {
            squares += source[other] * source[other];
        }
        arguments.out<float>()[P::row0(arguments, row.number) + index] = source[index] * powf(P::bias() + P::alpha() / P::SIZE * squares, -P::beta());
    }
}

template <class P> DEVICE void running_sum(const Arguments& arguments) {
    typedef typename P::Input Input;
    const Row<P> row(arguments);
    typename P::Total total = P::MULTIPLIES;
    for (int index = 0; row.number < EXTENT(ROWS) && index < EXTENT(LENGTH); index++) {
        const auto before = total;
        const auto term = P::widen(arguments.in<Input>(0)[P::row1(arguments, row.number) + index * P::INPUT_STRIDE]);
        total = P::MULTIPLIES ? total * term : total + term;
        arguments.out<Input>()[P::row0(arguments, row.number) + index * P::OUTPUT_STRIDE] = convert<Input>(P::EXCLUSIVE ? before : total);
    }
}

// Sorts best first.
struct Entry {
    Long key, position;
    DEVICE bool operator<(Entry other) const { return key < other.key || (key == other.key && position < other.position); }
};

DEVICE Entry exchange(Entry entry, int mask) { return {exchange(entry.key, mask), exchange(entry.position, mask)}; }

DEVICE Long order(Long value) { return value; }

// NaN ranks above every number, and the two zeros are equal.
DEVICE Long order(float value) {
    int bits = __float_as_uint(value);
    return value != value ? 0x7fffffff : bits < 0 ? -(bits & 0x7fffffff) : bits;
}

template <class P> DEVICE Entry entry_at(const typename P::Input* source, int index) {
    const Long key = order(P::widen(source[index * P::INPUT_STRIDE]));
    return {P::SMALLEST ? key : ~key, P::LAST_WINS ? -index : index};
}

// Each pass finds the best element after the one that the pass before it found.
template <class P> DEVICE void top_k(const Arguments& arguments) {
    const Row<P> row(arguments);
    if (row.number >= EXTENT(ROWS)) return;
    const auto* source = arguments.in<typename P::Input>(0) + P::row1(arguments, row.number);
    const Entry none = {0x7fffffffffffffff, 0x7fffffffffffffff};
    Entry last = none;
    for (int place = 0; place < EXTENT(WANTED); place++) {
        auto candidate = [=](int index) {
            const Entry entry = entry_at<P>(source, index);
            return place == 0 || last < entry ? entry : none;
        };
        last = row.fold(none, candidate, [](Entry a, Entry b) { return b < a ? b : a; });
        if (row.lane == 0) arguments.out<Long>()[P::row0(arguments, row.number) + place * P::OUTPUT_STRIDE] = P::LAST_WINS ? -last.position : last.position;
    }
}

// For a few long rows. A warp counts the elements that are better than its own, until it knows that this is not wanted.
template <class P> DEVICE void top_k_by_counting(const Arguments& arguments) {
    const unsigned warp = arguments.block() * (THREADS / 32) + threadIdx.x / 32, own = warp % EXTENT(LENGTH), row = warp / EXTENT(LENGTH);
    if (row >= EXTENT(ROWS)) return;
    const auto* source = arguments.in<typename P::Input>(0) + P::row1(arguments, row);
    const Entry entry = entry_at<P>(source, own);
    unsigned place = 0;
    for (unsigned first = 0; first < EXTENT(LENGTH) && place < EXTENT(WANTED); first += 16 * 32) {
        unsigned better = 0;
#pragma unroll
        for (unsigned turn = 0; turn < 16; turn++) {
            const unsigned index = first + 32 * turn + threadIdx.x % 32;
            better += index < EXTENT(LENGTH) && entry_at<P>(source, index) < entry;
        }
        for (int mask = 16; mask > 0; mask /= 2) better += exchange(better, mask);
        place += better;
    }
    if (place < EXTENT(WANTED) && threadIdx.x % 32 == 0) arguments.out<Long>()[P::row0(arguments, row) + (int)place * P::OUTPUT_STRIDE] = own;
}
