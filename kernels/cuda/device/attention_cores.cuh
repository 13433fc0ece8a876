// Attention on the tensor cores of sm_80 and later. A warp has 16 rows. The block's warps lie DOWN, and any that are left
// over take slices of each stage's keys. The sums of the first product lie over the lanes as the second's left
// operand must, so scores never leave their registers.

// The keys or the values of a stage, in SQUARES of 16 halves. Eight neighbouring lines keep a chunk in different banks.
template <int LINES, int SQUARES> struct KeyLines {
    static constexpr int CHUNKS = 2 * SQUARES, PITCH = 16 * (CHUNKS % 8 ? CHUNKS + 1 : CHUNKS), BYTES = LINES * PITCH;
    static DEVICE unsigned at(unsigned line, unsigned byte) { return line * PITCH + (CHUNKS % 8 ? byte : byte ^ line % 8 * 16); }

    // Zeros stand past so many lines and columns.
    static DEVICE void fetch(Shared to, const Half* from, int stride, int lines, int columns) {
#pragma unroll
        for (int first = 0; first < LINES * CHUNKS; first += THREADS) {
            const int line = (first + threadIdx.x) / CHUNKS, chunk = (first + threadIdx.x) % CHUNKS;
            if (LINES * CHUNKS % THREADS != 0 && line >= LINES) break;
            copy_async<16, false>(to + at(line, 16 * chunk), from + line * stride + 8 * chunk, line < lines && 8 * chunk < columns ? 16 : 0);
        }
    }
};

template <class P> struct AttentionOnCores {
    static constexpr int DOWN = P::BLOCK_ROWS / 16, SLICES = THREADS / 32 / DOWN, AHEAD = P::STAGES - 1;
    // Squares of a warp's keys, of the depth and of the columns.
    static constexpr int LONG = P::STAGE_KEYS / SLICES / 16, DEEP = divide_up(P::DEPTH, 16), WIDE = divide_up(P::COLUMNS, 16);
    typedef KeyLines<P::STAGE_KEYS, DEEP> Keys;
    typedef KeyLines<P::STAGE_KEYS, WIDE> Values;
    static constexpr int STAGE = Keys::BYTES + Values::BYTES, RESULT_PITCH = 64 * WIDE + 32;

    const Arguments& arguments;
    const Attending<P> block;
    const Shared shared = shared_memory<greatest(P::STAGES * STAGE, THREADS / 2 * RESULT_PITCH)>();
    const unsigned lane = threadIdx.x % 32, down = threadIdx.x / 32 % DOWN, own_keys = SLICES == 1 ? 0 : threadIdx.x / 32 / DOWN * 16 * LONG;
    // The lane's two rows, eight apart.
    Query<P> rows[2];
    unsigned queries[DEEP][4];
    float sums[2 * WIDE][4] = {};
    unsigned reading = 0, writing = AHEAD * STAGE;

    DEVICE AttentionOnCores(const Arguments& arguments) : arguments(arguments), block(arguments) {
#pragma unroll
        for (int trip = 0; trip < AHEAD; trip++) fetch(block.first + trip * P::STAGE_KEYS, trip * STAGE);
#pragma unroll
        for (int y = 0; y < 2; y++) {
            rows[y] = Query<P>(arguments, block.head, block.top + 16 * down + 8 * y + lane / 4);
#pragma unroll
            for (int x = 0; x < 2 * DEEP; x++) queries[x / 2][x % 2 * 2 + y] = 8 * x < P::DEPTH ? load_global((const unsigned*)rows[y].start + 4 * x + lane % 4) : 0;
        }
    }

    DEVICE void fetch(int key, unsigned stage) {
        if (key < block.end) {
            Keys::fetch(shared + stage, block.keys + key * P::KEY_STRIDE, P::KEY_STRIDE, block.end - key, P::DEPTH);
            Values::fetch(shared + stage + Keys::BYTES, block.values + key * P::VALUE_STRIDE, P::VALUE_STRIDE, block.end - key, P::COLUMNS);
        }
        commit_copies();
    }

    DEVICE void multiply_keys(Shared keys, float (&scores)[2 * LONG][4]) const {
#pragma unroll
        for (int at = 0; at < DEEP * LONG; at++) {
            const int square = at % LONG, deep = at / LONG;
            unsigned right[4];
            load_matrices(right, keys + Keys::at(lane / 16 * 8 + lane % 8, 32 * deep + lane / 8 % 2 * 16) + (own_keys + 16 * square) * Keys::PITCH);
            multiply_matrices(queries[deep], right, scores[2 * square]);
            multiply_matrices(queries[deep], right + 2, scores[2 * square + 1]);
        }
    }

    // Turns one row's products into powers.
    DEVICE void exponentiate(int y, int key, float (&scores)[2 * LONG][4], bool is_at_edge) {
        float highest = -INFINITE;
#pragma unroll
        for (int x = 0; x < 4 * LONG; x++) {
            float& score = scores[x / 2][2 * y + x % 2];
            score = rows[y].score(score, key + own_keys + lane % 4 * 2 + x / 2 * 8 + x % 2, is_at_edge);
            highest = fmaxf(highest, score);
        }
        const float factor = rows[y].raise(highest_among<4>(highest));
#pragma unroll
        for (int x = 0; x < 4 * LONG; x++) {
            float& score = scores[x / 2][2 * y + x % 2];
            score = rows[y].power(score);
            rows[y].total += score;
        }
#pragma unroll
        for (int x = 0; x < 4 * WIDE; x++) sums[x / 2][2 * y + x % 2] *= factor;
    }

    DEVICE void weigh(Shared values, const float (&powers)[2 * LONG][4]) {
#pragma unroll
        for (int square = 0; square < LONG; square++) {
            unsigned left[4];
#pragma unroll
            for (int word = 0; word < 4; word++) left[word] = pack_halves(powers[2 * square + word / 2][word % 2 * 2], powers[2 * square + word / 2][word % 2 * 2 + 1]);
#pragma unroll
            for (int x = 0; x < WIDE; x++) {
                unsigned right[4];
                load_transposed_matrices(right, values + Values::at(lane % 16, 32 * x + lane / 16 * 16) + (own_keys + 16 * square) * Values::PITCH);
                multiply_matrices(left, right, sums[2 * x]);
                multiply_matrices(left, right + 2, sums[2 * x + 1]);
            }
        }
    }

    // Only at an edge may some of the stage's keys be hidden, or lie past the end.
    DEVICE void advance(int key, bool is_at_edge) {
        wait_for_copies<AHEAD - 1>();
        __syncthreads();
        if (!is_at_edge || P::IS_CAUSAL) fetch(key + AHEAD * P::STAGE_KEYS, writing);
        float scores[2 * LONG][4] = {};
        multiply_keys(shared + reading, scores);
        exponentiate(0, key, scores, is_at_edge);
        exponentiate(1, key, scores, is_at_edge);
        weigh(shared + reading + Keys::BYTES, scores);
        writing = reading;
        reading = reading == AHEAD * STAGE ? 0 : reading + STAGE;
    }

    // Each row goes through shared memory with its softmax after it, so that a thread joins the slices of a whole run.
    DEVICE void finish() {
        __syncthreads();
#pragma unroll
        for (int y = 0; y < 2; y++) {
            const Shared line = shared + (threadIdx.x / 32 * 16 + 8 * y + lane / 4) * RESULT_PITCH;
            const float total = sum_among<4>(rows[y].total);
            if (lane % 4 == 0) store_shared(line + 64 * WIDE, Words<4>{{__float_as_uint(rows[y].peak), __float_as_uint(total)}});
#pragma unroll
            for (int x = 0; x < 2 * WIDE; x++) store_shared(line + 32 * x + lane % 4 * 8, Words<2>{{__float_as_uint(sums[x][2 * y]), __float_as_uint(sums[x][2 * y + 1])}});
        }
        __syncthreads();
#pragma unroll
        for (int first = 0; first < P::BLOCK_ROWS * 2 * WIDE; first += THREADS) {
            const unsigned row = (first + threadIdx.x) / (2 * WIDE), column = (first + threadIdx.x) % (2 * WIDE) * 8;
            if (row >= P::BLOCK_ROWS) break;
            Attended<P> run = {block.head, block.top + row, column};
#pragma unroll
            for (int slice = 0; slice < SLICES; slice++) {
                const Shared line = shared + (slice * P::BLOCK_ROWS + row) * RESULT_PITCH;
                float softmax[4], own[8];
                load_floats(softmax, line + 64 * WIDE);
                load_floats(slice == 0 ? run.sums : own, line + 4 * column);
                if (slice == 0) run.softmax = {softmax[0], softmax[1]};
                else run.softmax.join(run.sums, {softmax[0], softmax[1]}, own);
            }
            run.store_part(arguments, block.part);
        }
    }
};

template <class P> DEVICE void attend_on_cores(const Arguments& arguments) {
    AttentionOnCores<P> task(arguments);
    int key = task.block.first;
#pragma unroll 1
    for (; key + (P::IS_CAUSAL ? 1 : P::STAGE_KEYS) <= task.block.end; key += P::STAGE_KEYS) task.advance(key, P::IS_CAUSAL);
    if (!P::IS_CAUSAL && !P::LENGTH::is_multiple_of(P::STAGE_KEYS) && key < task.block.end) task.advance(key, true);
    task.finish();
}
