// A block multiplies ROWS rows by COLUMNS columns. Both move along the depth in chunks of 16 bytes: a stage of CHUNKS
// is fetched into registers while the one before it is multiplied in shared memory.

typedef Packet<unsigned, 4> Chunk;

// Each of these adds one chunk of a row times one chunk of a column to a partial sum.
struct Floats {
    typedef float Sum;
    typedef float Part;
    static DEVICE float add(unsigned a, unsigned b, float part) { return fmaf(__uint_as_float(a), __uint_as_float(b), part); }
    static DEVICE float begin(float sum) { return sum; }
    static DEVICE float end(float, float part) { return part; }
};

// A stage is summed in halves, and the stages in float32.
struct PackedHalves {
    typedef float Sum;
    typedef unsigned Part;
    static DEVICE unsigned add(unsigned a, unsigned b, unsigned part) { return multiply_add_halves(a, b, part); }
    static DEVICE unsigned begin(float) { return 0; }
    static DEVICE float end(float sum, unsigned part) {
        float both = to_float(Half{(unsigned short)part}) + to_float(Half{(unsigned short)(part >> 16)});
        // An overflow must not become NaN.
        return sum + fmaxf(fminf(both, 131008), -131008);
    }
};

struct PlainBytes {
    typedef int Sum;
    typedef int Part;
    static DEVICE int add(unsigned a, unsigned b, int part) {
#pragma unroll
        for (int shift = 0; shift < 32; shift += 8) part += (signed char)(a >> shift) * (signed char)(b >> shift);
        return part;
    }
    static DEVICE int begin(int sum) { return sum; }
    static DEVICE int end(int, int part) { return part; }
};

struct DottedBytes : PlainBytes {
    static DEVICE int add(unsigned a, unsigned b, int part) { return dot_bytes(a, b, part); }
};

// Each thread keeps a grid of sums whose rows and columns lie apart, so that neighbours read different banks.
template <class Math, int ROWS, int COLUMNS, int CHUNKS> struct OnThreads {
    typedef typename Math::Sum Sum;
    static constexpr int PITCH = CHUNKS + 1;
    static constexpr int ACROSS = COLUMNS < 64 ? 8 : 16, DOWN = THREADS / ACROSS;
    static constexpr int HEIGHT = ROWS / DOWN, WIDTH = COLUMNS / ACROSS;
    Sum sums[HEIGHT][WIDTH];

    DEVICE void add(const Chunk* rows, const Chunk* columns) {
        typename Math::Part parts[HEIGHT][WIDTH];
#pragma unroll
        for (int at = 0; at < HEIGHT * WIDTH; at++) parts[at / WIDTH][at % WIDTH] = Math::begin(sums[at / WIDTH][at % WIDTH]);
#pragma unroll 1
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            Chunk right[WIDTH];
#pragma unroll
            for (int x = 0; x < WIDTH; x++) right[x] = columns[(threadIdx.x % ACROSS + x * ACROSS) * PITCH + chunk];
#pragma unroll
            for (int y = 0; y < HEIGHT; y++) {
                Chunk left = rows[(threadIdx.x / ACROSS + y * DOWN) * PITCH + chunk];
#pragma unroll
                for (int at = 0; at < 4 * WIDTH; at++) {
                    parts[y][at % WIDTH] = Math::add(left.at[at / WIDTH], right[at % WIDTH].at[at / WIDTH], parts[y][at % WIDTH]);
                }
            }
        }
#pragma unroll
        for (int at = 0; at < HEIGHT * WIDTH; at++) {
            sums[at / WIDTH][at % WIDTH] = Math::end(sums[at / WIDTH][at % WIDTH], parts[at / WIDTH][at % WIDTH]);
        }
    }

    DEVICE void store(Sum* tile) const {
#pragma unroll
        for (int at = 0; at < HEIGHT * WIDTH; at++) {
            int row = threadIdx.x / ACROSS + at / WIDTH * DOWN, column = threadIdx.x % ACROSS + at % WIDTH * ACROSS;
            tile[row * COLUMNS + column] = sums[at / WIDTH][at % WIDTH];
        }
    }
};

// Each warp keeps a grid of 16 x 16 matrices.
template <class Cores, int ROWS, int COLUMNS, int CHUNKS> struct OnCores {
    typedef typename Cores::Sum Sum;
    typedef typename Cores::Element Element;
    // A row must start on a multiple of a fragment's size, which for halves is 32 bytes.
    static constexpr int PITCH = CHUNKS + sizeof(Element), STRIDE = PITCH * 16 / sizeof(Element);
    static constexpr int ACROSS = ROWS < 32 ? 4 : COLUMNS < 32 ? 1 : 2, DOWN = 4 / ACROSS;
    static constexpr int HEIGHT = ROWS / 16 / DOWN, WIDTH = COLUMNS / 16 / ACROSS;
    Sum sums[HEIGHT][WIDTH][8];

    static DEVICE int row(int y) { return (threadIdx.x / 32 / ACROSS * HEIGHT + y) * 16; }
    static DEVICE int column(int x) { return (threadIdx.x / 32 % ACROSS * WIDTH + x) * 16; }

    DEVICE void add(const Chunk* rows, const Chunk* columns) {
#pragma unroll
        for (int k = 0; k < CHUNKS * 16 / (int)sizeof(Element); k += 16) {
            typename Cores::Right right[WIDTH];
#pragma unroll
            for (int x = 0; x < WIDTH; x++) Cores::load(right[x], (const Element*)columns + column(x) * STRIDE + k, STRIDE);
#pragma unroll
            for (int y = 0; y < HEIGHT; y++) {
                typename Cores::Left left;
                Cores::load(left, (const Element*)rows + row(y) * STRIDE + k, STRIDE);
#pragma unroll
                for (int x = 0; x < WIDTH; x++) Cores::multiply_add(left, right[x], sums[y][x]);
            }
        }
    }

    DEVICE void store(Sum* tile) const {
#pragma unroll
        for (int at = 0; at < HEIGHT * WIDTH; at++) {
            Cores::store(sums[at / WIDTH][at % WIDTH], tile + row(at / WIDTH) * COLUMNS + column(at % WIDTH), COLUMNS);
        }
    }
};

// The chunk whose elements are `element(first)` and those after it, with zeros from `end` on.
template <class T, class Read> DEVICE Chunk gather_chunk(int first, int end, Read element) {
    union { Chunk chunk; T at[16 / sizeof(T)]; } packed = {};
#pragma unroll
    for (int index = 0; index < 16 / (int)sizeof(T); index++) {
        if (first + index < end) packed.at[index] = element(first + index);
    }
    return packed.chunk;
}

// `Problem` fetches chunks of its M rows and N columns, and stores the sums. The blocks of one batch or group are
// numbered with the columns innermost.
template <class P, class Problem> DEVICE void gemm(const Arguments& arguments) {
    typedef typename P::Tile Tile;
    typedef typename Tile::Sum Sum;
    constexpr int ROWS = P::ROWS, COLUMNS = P::COLUMNS, CHUNKS = P::CHUNKS, PITCH = Tile::PITCH, AT_ONCE = THREADS / CHUNKS;
    constexpr int ACROSS = (P::N + COLUMNS - 1) / COLUMNS, DOWN = (P::M + ROWS - 1) / ROWS;
    constexpr int ROW_LOADS = (ROWS + AT_ONCE - 1) / AT_ONCE, COLUMN_LOADS = (COLUMNS + AT_ONCE - 1) / AT_ONCE;
    constexpr int PER_CHUNK = 16 / sizeof(typename P::Input);
    __shared__ union alignas(32) {
        Chunk stage[(ROWS + COLUMNS) * PITCH];
        struct { Sum sums[ROWS * COLUMNS]; int row_sums[P::ASYMMETRIC ? ROWS : 1]; } result;
    } shared;

    const Problem problem{arguments, arguments.block() / (ACROSS * DOWN)};
    const int top = arguments.block() / ACROSS % DOWN * ROWS, left = arguments.block() % ACROSS * COLUMNS;
    const int lane = threadIdx.x % CHUNKS, line = threadIdx.x / CHUNKS;
    // Past the edge, the last row or column is read again.
    typename Problem::Row sources[ROW_LOADS];
#pragma unroll
    for (int load = 0; load < ROW_LOADS; load++) sources[load] = problem.row(minimum(top + line + load * AT_ONCE, P::M - 1));

    Tile tile = {};
    Chunk rows[ROW_LOADS], columns[COLUMN_LOADS];
    int row_sum = 0;
#pragma unroll 1
    for (int stage = 0;; stage += CHUNKS * PER_CHUNK) {
        const int k = stage + lane * PER_CHUNK;
        if (stage < P::K) {
#pragma unroll
            for (int load = 0; load < ROW_LOADS; load++) rows[load] = k < P::K ? problem.left(sources[load], k) : Chunk{};
#pragma unroll
            for (int load = 0; load < COLUMN_LOADS; load++) {
                columns[load] = k < P::K ? problem.right(minimum(left + line + load * AT_ONCE, P::N - 1), k) : Chunk{};
            }
        }
        if (stage > 0) {
            tile.add(shared.stage, shared.stage + ROWS * PITCH);
            for (int word = 0; P::ASYMMETRIC && threadIdx.x < ROWS && word < 4 * CHUNKS; word++) {
                row_sum = PlainBytes::add(shared.stage[threadIdx.x * PITCH + word / 4].at[word % 4], 0x01010101, row_sum);
            }
            __syncthreads();
        }
        if (stage >= P::K) break;
#pragma unroll
        for (int load = 0; load < ROW_LOADS; load++) {
            if (line + load * AT_ONCE < ROWS) shared.stage[(line + load * AT_ONCE) * PITCH + lane] = rows[load];
        }
#pragma unroll
        for (int load = 0; load < COLUMN_LOADS; load++) {
            if (line + load * AT_ONCE < COLUMNS) shared.stage[(ROWS + line + load * AT_ONCE) * PITCH + lane] = columns[load];
        }
        __syncthreads();
    }

    // The sums pass through shared memory, so that neighbouring threads store neighbouring channels.
    tile.store(shared.result.sums);
    if (P::ASYMMETRIC && threadIdx.x < ROWS) shared.result.row_sums[threadIdx.x] = row_sum;
    __syncthreads();
    const int column = threadIdx.x % COLUMNS;
    if (left + column >= P::N) return;
    const auto channel = problem.column(left + column);
#pragma unroll 2
    for (int row = threadIdx.x / COLUMNS; row < ROWS && top + row < P::M; row += THREADS / COLUMNS) {
        problem.store(channel, top + row, shared.result.sums[row * COLUMNS + column], P::ASYMMETRIC ? shared.result.row_sums[row] : 0);
    }
}

// Two computed matrices of float32, with any strides.
template <class P> struct Matrices {
    typedef const float* Row;
    const Arguments& arguments;
    unsigned batch;

    DEVICE Row row(int index) const { return arguments.in<float>(0) + P::batch1(batch) + index * P::LEFT_STRIDE; }
    DEVICE Chunk left(Row row, int k) const { return gather_chunk<float>(k, P::K, [=](int at) { return row[at]; }); }
    DEVICE Chunk right(int column, int k) const {
        const float* first = arguments.in<float>(1) + P::batch2(batch) + column * P::COLUMN_STRIDE;
        return gather_chunk<float>(k, P::K, [=](int at) { return first[at * P::DEPTH_STRIDE]; });
    }
    DEVICE float* column(int index) const { return arguments.out<float>() + P::batch0(batch) + index; }
    DEVICE void store(float* column, int row, float sum, int) const { column[row * P::OUTPUT_STRIDE] = sum; }
};

template <class P> DEVICE void matmul(const Arguments& arguments) { gemm<P, Matrices<P>>(arguments); }
