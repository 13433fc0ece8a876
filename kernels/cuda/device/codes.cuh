// Rows times a matrix of small codes, which are converted in registers. The CPU's `Coding` says how they lie.

enum CodedSlot { CODES = 1, CODE_SCALES, CODE_ZEROS };
constexpr int PANEL = 16;

// One word of each of N neighbouring columns.
template <class P, int N> struct CodedWords {
    static constexpr int CODES_IN_ONE = 32 / P::BITS, WORDS = P::BLOCKS * P::BLOCK / CODES_IN_ONE;
    Vector<unsigned, N, N> words;
    float scales[N], zeros[N];

    DEVICE CodedWords(const Arguments& arguments, unsigned column, unsigned word) {
        const unsigned grid = (column / PANEL * P::BLOCKS + word * CODES_IN_ONE / P::BLOCK) * PANEL + column % PANEL;
        words = load_run<N, N>(arguments.in<unsigned>(CODES) + (column / PANEL * WORDS + word) * PANEL + column % PANEL);
        const auto stored_scales = load_run<N, N>(arguments.in<typename P::Scale>(CODE_SCALES) + grid);
        const auto stored_zeros = load_run<N, N>(arguments.in<typename P::Zero>(CODE_ZEROS) + grid, P::HAS_ZEROS ? N : 0);
#pragma unroll
        for (int x = 0; x < N; x++) {
            scales[x] = to_float(stored_scales.at[x]);
            zeros[x] = P::HAS_ZEROS ? to_float(stored_zeros.at[x]) : 1 << (P::BITS - 1);
        }
    }

    // Less its zero point. A code becomes the low bits of 2^23, since conversions are slow.
    DEVICE float centred(int x, unsigned code) const {
        const float raised = __uint_as_float(words.at[x] >> (code % 4 * 8 + code / 4 * 4) & ((1 << P::BITS) - 1) | 0x4b000000);
        return sizeof(typename P::Zero) == 1 ? raised - (8388608 + zeros[x]) : raised - 8388608 - zeros[x];
    }
};

// The right source of a product.
template <class P> struct CodedColumns {
    static constexpr int PIECE = 16;
    static constexpr bool IS_GATHERED = true, LINES_ARE_NEIGHBOURS = true, SHARES_LINES = false;
    static constexpr unsigned FLIP = 0;
    typedef unsigned Line;
    typedef unsigned Depth;
    const Arguments& arguments;
    // What a product gives each source, which these do not need.
    int batch;

    DEVICE Line line(int column) const { return column; }
    static DEVICE Line line_of_lane(Line own, unsigned) { return own; }
    DEVICE Depth depth(unsigned k) const { return k; }
    DEVICE void copy(Shared, Line, Depth) const {}

    DEVICE Words<4> gather(Line column, Depth k) const {
        typedef CodedWords<P, 1> Word;
        constexpr int LENGTH = 16 / sizeof(typename P::Input), FROM_ONE = least(LENGTH, Word::CODES_IN_ONE);
        Vector<typename P::Input, LENGTH, LENGTH> chunk = {};
#pragma unroll
        for (int first = 0; first < LENGTH; first += FROM_ONE) {
            if (k + first >= EXTENT(K)) break;
            const Word word(arguments, column, (k + first) / Word::CODES_IN_ONE);
#pragma unroll
            for (int x = 0; x < FROM_ONE; x++) assign(chunk.at[first + x], word.scales[0] * word.centred(0, (FROM_ONE < Word::CODES_IN_ONE ? k % 8 / 4 * 4 : 0) + x));
        }
        return chunk.packets[0];
    }
};

// For so few rows that memory decides. A block has one panel, and a thread four columns of every 32nd word.
template <class P> DEVICE void multiply_few_rows(const Arguments& arguments) {
    typedef CodedWords<P, 4> Word;
    constexpr int ROWS = least(P::FEW_ROWS, P::LINES::MOST), LENGTH = Word::CODES_IN_ONE;
    const unsigned column = arguments.block() * PANEL + threadIdx.x % 4 * 4;
    float sums[ROWS][4] = {};
#pragma unroll 2
    for (unsigned word = threadIdx.x / 4; word * LENGTH < EXTENT(K); word += THREADS / 4) {
        const Word codes(arguments, column, word);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            if (row >= EXTENT(LINES)) break;
            const float* start = arguments.in<float>(0) + P::line1(arguments, row) + word * LENGTH;
            const auto values = load_run<LENGTH, P::INPUT_ALIGNED>(start, P::K::is_multiple_of(LENGTH) ? LENGTH : EXTENT(K) - word * LENGTH);
#pragma unroll
            for (int x = 0; x < 4; x++) {
                float own = 0;
#pragma unroll
                for (int k = 0; k < LENGTH; k++) own += codes.centred(x, k) * values.at[k];
                sums[row][x] += own * codes.scales[x];
            }
        }
    }
    const Shared shared = shared_memory<Pipeline<P>::BYTES>();
#pragma unroll
    for (int at = 0; at < ROWS * 4; at++) {
        if (at / 4 >= EXTENT(LINES)) break;
        float sum = sums[at / 4][at % 4];
#pragma unroll
        for (int mask = 4; mask < 32; mask *= 2) sum += exchange(sum, mask);
        if (threadIdx.x % 32 < 4) store_shared(shared + 16 * (at / 4 * PANEL + column % PANEL + at % 4) + threadIdx.x / 32 * 4, Words<1>{{__float_as_uint(sum)}});
    }
    __syncthreads();
    const unsigned row = threadIdx.x / PANEL, own = arguments.block() * PANEL + threadIdx.x % PANEL;
    if (row >= EXTENT(LINES) || own >= EXTENT(N)) return;
    float warps[4];
    load_floats(warps, shared + 16 * threadIdx.x);
    arguments.out<float>()[P::line0(arguments, row) + own] = (warps[0] + warps[1]) + (warps[2] + warps[3]);
}

template <class P> DEVICE void multiply_codes(const Arguments& arguments) {
    if (P::LINES::MOST <= P::FEW_ROWS || EXTENT(LINES) <= P::FEW_ROWS) multiply_few_rows<P>(arguments);
    else multiply<P>(arguments);
}
