// The main loop of every product, on every GPU. A block multiplies a tile of the M rows by a tile of the N columns,
// over one of PARTS parts of the depth K. Each trip multiplies one stage while STAGES - 1 later ones are on their way.

template <class P> struct Pipeline {
    typedef typename P::Tile Tile;
    typedef typename Tile::Layout Layout;
    static constexpr int ROWS = Tile::ROWS, COLUMNS = Tile::COLUMNS, AHEAD = P::STAGES - 1, OWN_ROWS = (ROWS + THREADS - 1) / THREADS;
    static constexpr unsigned COLUMNS_AT = ROWS * Layout::PITCH, STAGE = (ROWS + COLUMNS) * Layout::PITCH;
    static constexpr int BYTES = greatest(least(P::STAGES, divide_up(P::K::MOST, P::DEPTH * P::PARTS)) * STAGE, greatest(Tile::FINISH_BYTES + P::KEPT_BYTES, P::LEAST_BYTES));

    const Shared shared = shared_memory<BYTES>();
    const int trips;
    const unsigned first;
    Loader<P, typename P::Left, ROWS> rows;
    Loader<P, typename P::Right, COLUMNS> columns;
    unsigned reading = 0, writing = AHEAD * STAGE;
    int row_sums[OWN_ROWS] = {};
    Tile tile;

    // Past the edge, the last row or column is read again. `source_line(row)` is the left source's line for a row.
    template <class SourceLine> DEVICE Pipeline(const Arguments& arguments, Block block, SourceLine source_line)
        : trips(divide_up(EXTENT(K), P::DEPTH * P::PARTS)),
          first(block.part * trips * P::DEPTH),
          rows({arguments, P::left(arguments, block.batch)}, [&](unsigned line, unsigned further) {
              const int row = (int)(block.top + line) + (int)further;
              return source_line(has_row<P>(arguments, row) ? row : (int)EXTENT(M) - 1);
          }),
          columns({arguments, P::right(arguments, block.batch)}, [&](unsigned line, unsigned further) {
              const int column = (int)(block.left + Tile::column(line)) + (int)Tile::column(further);
              return has_column<P>(arguments, column) ? column : (int)EXTENT(N) - 1;
          }) {
        // Weights set out while the kernel before this one still runs.
        constexpr bool SENDS_AHEAD = ARCHITECTURE >= 90 && P::HAS_WEIGHTS && decltype(columns)::COPIES;
#pragma unroll
        for (int trip = 0; trip < AHEAD; trip++) {
            if (SENDS_AHEAD && trip < trips) columns.fetch(shared + trip * STAGE + COLUMNS_AT, first + trip * P::DEPTH);
        }
        await_earlier_kernels();
#pragma unroll
        for (int trip = 0; trip < AHEAD; trip++) {
            if (SENDS_AHEAD && trip < trips) rows.fetch(shared + trip * STAGE, first + trip * P::DEPTH);
            if (!SENDS_AHEAD && trip < trips) fetch(trip, trip * STAGE);
            if (trip < trips) deposit(trip * STAGE);
            if (ARCHITECTURE >= 80) commit_copies();
        }
    }

    DEVICE void fetch(int trip, unsigned stage) {
        rows.fetch(shared + stage, first + trip * P::DEPTH);
        columns.fetch(shared + stage + COLUMNS_AT, first + trip * P::DEPTH);
    }

    DEVICE void deposit(unsigned stage) {
        rows.deposit(shared + stage);
        columns.deposit(shared + stage + COLUMNS_AT);
    }

    // The one barrier says both that this trip's stage is whole and that nobody still reads the last one's.
    DEVICE void advance(int trip) {
        if (ARCHITECTURE >= 80) wait_for_copies<AHEAD - 1>();
        __syncthreads();
        const bool has_more = trip < trips - AHEAD;
#if __CUDACC_VER_MAJOR__ < 11
        // Sums in halves have two stages, and leave this compiler no register for it. Later ones do better with one.
        if (P::TRIPS_IN_HALVES != 0) writing = STAGE - reading;
#endif
        if (has_more) fetch(trip + AHEAD, writing);
        if (ARCHITECTURE >= 80) commit_copies();
        tile.add(shared + reading, shared + reading + COLUMNS_AT);
        if (P::ASYMMETRIC) add_rows();
        if (has_more) deposit(writing);
        writing = reading;
        reading = reading == AHEAD * STAGE ? 0 : reading + STAGE;
    }

    DEVICE void add_rows() {
#pragma unroll
        for (int at = 0; at < OWN_ROWS * Layout::BYTES; at += 16) {
            const unsigned row = threadIdx.x + at / Layout::BYTES * THREADS;
            if (row >= ROWS) continue;
            Words<4> chunk;
            load_shared(chunk, shared + reading + Layout::at(row, at % Layout::BYTES));
            int& sum = row_sums[at / Layout::BYTES];
#pragma unroll
            for (int word = 0; word < 4; word++) {
                const unsigned bytes = chunk.at[word] ^ P::Left::FLIP;
                sum = ARCHITECTURE >= 61 ? dot_bytes(bytes, 0x01010101, sum) : PlainBytes::add(bytes, 0x01010101, sum);
            }
        }
    }

    DEVICE void share_row_sums() const {
        __syncthreads();
#pragma unroll
        for (int own = 0; own < OWN_ROWS; own++) {
            const unsigned row = threadIdx.x + own * THREADS;
            if (row < ROWS) store_shared(shared + 4 * row, Words<1>{{(unsigned)row_sums[own]}});
        }
        __syncthreads();
    }

    DEVICE void run(const Arguments& arguments, Block block) {
        tile.template begin<P>(arguments, block, Choice<P::BEGINS_WITH_BIAS>());
        if (P::TRIPS_IN_HALVES == 0) {
#pragma unroll 1
            for (int trip = 0; trip < trips; trip++) advance(trip);
            tile.widen();
        } else {
#pragma unroll 1
            for (int group = 0; group < trips; group += P::TRIPS_IN_HALVES) {
#pragma unroll 1
                for (int trip = 0; trip < P::TRIPS_IN_HALVES; trip++) {
                    if (!P::K::is_multiple_of(P::TRIPS_IN_HALVES * P::DEPTH * P::PARTS) && group + trip == trips) break;
                    advance(group + trip);
                }
                tile.widen();
            }
        }
        if (P::ASYMMETRIC) share_row_sums();
    }
};

// Blocks are numbered by batch or group, then by part, rows and columns.
template <class P> DEVICE void multiply(const Arguments& arguments) {
    const unsigned across = divide_up(EXTENT(N), P::Tile::COLUMNS), down = divide_up(EXTENT(M), P::Tile::ROWS);
    const unsigned layer = P::BATCHES::MOST * P::PARTS == 1 ? 0 : arguments.block() / across / down;
    const Block block = {layer / P::PARTS, layer % P::PARTS, (arguments.block() / across - layer * down) * P::Tile::ROWS,
                         arguments.block() % across * P::Tile::COLUMNS};
    Pipeline<P> pipeline(arguments, block, [](int row) { return row; });
    pipeline.run(arguments, block);
    typedef typename Either<(P::PARTS > 1), PartialSums<P>, typename P::Results>::Type Results;
    pipeline.tile.template finish<P, Results>(arguments, block, pipeline.shared);
}

// The results of a product of two computed matrices.
template <class P> struct PlainResults {
    typedef typename P::Output Output;
    struct Addends {};
    Output* start;
    int count;

    DEVICE PlainResults(const Arguments& arguments, Block block, unsigned column)
        : start(arguments.out<Output>() + P::batch0(arguments, block.batch) + column), count(columns_in_run<P>(arguments, column)) {}

    DEVICE Addends addends(unsigned) const { return {}; }

    DEVICE void store(int row, float (&sums)[P::RUN], int, Addends) const {
#pragma unroll
        for (int x = 0; x < P::RUN; x++) sums[x] = sizeof(Output) == 2 ? clamp(sums[x], -65504, 65504) : sums[x];
        Vector<Output, P::RUN, P::OUTPUT_ALIGNED> run;
        narrow(run, sums, 0);
        run.store(start + row * P::OUTPUT_STRIDE, count);
    }
};
