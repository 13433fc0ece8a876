// How a tile's sums become results. A lane finishes RUN neighbouring columns at once, which fill a store. For that,
// the columns are shuffled as they are fetched.
//
// `Results` is made for a run of columns. Its `addends` are all read before anything is stored: the two may be one
// tensor, so the compiler would keep each load behind the store before it.

struct Block { unsigned batch, part, top, left; };

// The column for a line of the tile, where LANES lanes take turns to hold NEIGHBOURS lines. It only moves bits, so it
// can be added up from the parts of a line's number.
template <int LANES, int NEIGHBOURS, int RUN> DEVICE unsigned shuffled(unsigned line) {
    constexpr unsigned GROUP = LANES * RUN;
    return line / GROUP * GROUP + line / NEIGHBOURS % LANES * RUN + line % GROUP / (NEIGHBOURS * LANES) * NEIGHBOURS + line % NEIGHBOURS;
}

template <class P> DEVICE bool has_row(const Arguments& arguments, unsigned row) { return P::M::is_multiple_of(P::Tile::ROWS) || row < EXTENT(M); }
template <class P> DEVICE bool has_column(const Arguments& arguments, unsigned column) { return P::N::is_multiple_of(P::Tile::COLUMNS) || column < EXTENT(N); }

// Of a run that starts inside.
template <class P> DEVICE int columns_in_run(const Arguments& arguments, unsigned column) {
    return P::N::is_multiple_of(P::RUN) ? P::RUN : EXTENT(N) - column;
}

// Weights with a zero point need the sum of each row's bytes. Those lie at the start of shared memory.
template <class P> DEVICE int row_sum(Shared shared, unsigned row) {
    Words<1> sum = {};
    if (P::ASYMMETRIC) load_shared(sum, shared + 4 * row);
    return sum.at[0];
}

template <class Sums, int RUN> struct InRegisters : Sums {
    static constexpr int FINISH_BYTES = 4 * Sums::ROWS;
    static DEVICE unsigned column(unsigned line) { return shuffled<Sums::LANES_ACROSS, Sums::NEIGHBOURS, RUN>(line); }

    static DEVICE unsigned own_column(int first) { return Sums::left() + threadIdx.x % Sums::LANES_ACROSS * RUN + first * Sums::LANES_ACROSS; }

    // Integer sums begin with their bias, which saves adding it.
    template <class P> DEVICE void begin(const Arguments& arguments, Block block, Choice<true>) {
#pragma unroll
        for (int first = 0; first < Sums::OWN_COLUMNS; first += RUN) {
            const unsigned column = block.left + own_column(first);
            const typename P::Results results(arguments, block, has_column<P>(arguments, column) ? column : 0);
#pragma unroll
            for (int at = 0; at < Sums::OWN_ROWS * RUN; at++) this->begin_with(at / RUN, first + at % RUN, results.starts.at[at % RUN]);
        }
    }
    template <class P> DEVICE void begin(const Arguments&, Block, Choice<false>) {}

    template <class P, class Results> DEVICE void finish(const Arguments& arguments, Block block, Shared shared) const {
        constexpr int ROWS = Sums::OWN_ROWS;
#pragma unroll
        for (int first = 0; first < Sums::OWN_COLUMNS; first += RUN) {
            const unsigned column = block.left + own_column(first);
            if (!has_column<P>(arguments, column)) break;
            const Results results(arguments, block, column);
            typename Results::Addends addends[ROWS];
#pragma unroll
            for (int y = 0; y < ROWS; y++) {
                if (has_row<P>(arguments, block.top + Sums::row(y))) addends[y] = results.addends(block.top + Sums::row(y));
            }
#pragma unroll
            for (int y = 0; y < ROWS; y++) {
                typename Sums::Sum sums[RUN];
#pragma unroll
                for (int x = 0; x < RUN; x++) sums[x] = this->sum(y, first + x);
                const unsigned row = block.top + Sums::row(y);
                if (has_row<P>(arguments, row)) results.store(row, sums, row_sum<P>(shared, Sums::row(y)), addends[y]);
            }
        }
    }
};

DEVICE void add_bits(float& sum, unsigned bits, bool is_first) { sum = is_first ? __uint_as_float(bits) : sum + __uint_as_float(bits); }
DEVICE void add_bits(int& sum, unsigned bits, bool is_first) { sum = is_first ? bits : sum + bits; }

// For `wmma`, and for slices of the depth, which are added in their order. Each round takes one row of each warp's squares.
template <class Sums, int RUN> struct ThroughShared : Sums {
    static constexpr int LANES = Sums::COLUMNS / RUN, AT_ONCE = THREADS / LANES, LINES = 16 * Sums::DOWN, OWN = (LINES + AT_ONCE - 1) / AT_ONCE;
    static constexpr int PITCH = 4 * Sums::COLUMNS + 32, FINISH_BYTES = 4 * Sums::ROWS + Sums::SLICES * LINES * PITCH;
    static DEVICE unsigned column(unsigned line) { return shuffled<LANES, 4, RUN>(line); }

    template <class P> DEVICE void begin(const Arguments&, Block, Choice<false>) {}

    static DEVICE unsigned line(int own) { return threadIdx.x / LANES + own * AT_ONCE; }
    static DEVICE unsigned row(int round, int own) { return (line(own) / 16 * Sums::HEIGHT + round) * 16 + line(own) % 16; }

    template <class P, class Results> DEVICE void finish(const Arguments& arguments, Block block, Shared shared) const {
        const Shared start = shared + 4 * Sums::ROWS;
        const unsigned column = block.left + threadIdx.x % LANES * RUN;
        const bool is_used = has_column<P>(arguments, column) && (AT_ONCE <= LINES || line(0) < LINES);
        const Results results(arguments, block, is_used ? column : 0);
        typename Results::Addends addends[Sums::HEIGHT][OWN];
#pragma unroll
        for (int at = 0; at < Sums::HEIGHT * OWN; at++) {
            const unsigned own_row = block.top + row(at / OWN, at % OWN);
            if (is_used && has_row<P>(arguments, own_row)) addends[at / OWN][at % OWN] = results.addends(own_row);
        }
#pragma unroll
        for (int round = 0; round < Sums::HEIGHT; round++) {
            __syncthreads();
            this->store(round, start, PITCH);
            __syncthreads();
#pragma unroll
            for (int own = 0; own < OWN; own++) {
                if (!is_used || !has_row<P>(arguments, block.top + row(round, own))) continue;
                typename Sums::Sum sums[RUN];
                add_slices(sums, start + line(own) * PITCH + threadIdx.x % LANES * 16);
                results.store(block.top + row(round, own), sums, row_sum<P>(shared, row(round, own)), addends[round][own]);
            }
        }
    }

    static DEVICE void add_slices(typename Sums::Sum (&sums)[RUN], Shared from) {
#pragma unroll
        for (int at = 0; at < Sums::SLICES * RUN; at += 4) {
            Words<4> four;
            load_shared(four, from + at / RUN * LINES * PITCH + at % RUN * 4 * LANES);
#pragma unroll
            for (int word = 0; word < 4; word++) add_bits(sums[at % RUN + word], four.at[word], at < RUN);
        }
    }
};

// Where the depth is split among blocks, their results are their sums, in the workspace: by part, batch, row and column.
template <class P> struct PartialSums {
    typedef typename P::Tile::Sum Sum;
    typedef Vector<Sum, P::RUN, P::RUN> Run;
    struct Addends {};
    const Arguments& arguments;
    Sum* start;

    DEVICE unsigned pitch() const { return divide_up(EXTENT(N), P::RUN) * P::RUN; }

    DEVICE PartialSums(const Arguments& arguments, Block block, unsigned column)
        : arguments(arguments), start((Sum*)arguments.workspace + (block.part * EXTENT(BATCHES) + block.batch) * EXTENT(M) * pitch() + column) {}

    DEVICE Addends addends(unsigned) const { return {}; }
    DEVICE Run load(unsigned row) const { return Run::load(start + row * pitch()); }

    DEVICE void store(unsigned row, const Sum (&sums)[P::RUN], int, Addends) const {
        Run run;
#pragma unroll
        for (int x = 0; x < P::RUN; x++) run.at[x] = sums[x];
        run.store(start + row * pitch());
    }
};

// The launch after those blocks. A thread adds up one run, part after part, so that every run of the model agrees.
template <class P> DEVICE void add_parts(const Arguments& arguments) {
    const unsigned runs = divide_up(EXTENT(N), P::RUN), column = arguments.thread() % runs * P::RUN;
    const unsigned row = arguments.thread() / runs % EXTENT(M), batch = arguments.thread() / runs / EXTENT(M);
    if (batch >= EXTENT(BATCHES)) return;
    const typename P::Results results(arguments, {batch}, column);
    const auto addends = results.addends(row);
    typename P::Tile::Sum sums[P::RUN] = {};
#pragma unroll 16
    for (unsigned part = 0; part < P::PARTS; part++) {
        const auto run = PartialSums<P>(arguments, {batch, part}, column).load(row);
#pragma unroll
        for (int x = 0; x < P::RUN; x++) sums[x] += run.at[x];
    }
    results.store(row, sums, 0, addends);
}
