// Attention without tensor cores. Eight lanes share HEIGHT rows: each scores an eighth of a stage's keys, and then sums an
// eighth of the columns. Scores are always floats, since a small error in one is a large error in its power.

// Puts LINES lines into shared memory as CHUNKS chunks of type T each. Zeros stand past so many lines and columns.
template <class T, int LINES, int CHUNKS, int PITCH, int ALIGNED, class Start> DEVICE void stage_lines(Shared to, int lines, int columns, Start start) {
    constexpr int N = 16 / sizeof(T);
#pragma unroll 4
    for (unsigned at = threadIdx.x; at < LINES * CHUNKS; at += THREADS) {
        const int line = at / CHUNKS, column = at % CHUNKS * N;
        const auto stored = load_run<N, ALIGNED>(start(line) + column, line < lines ? columns - column : 0);
        Vector<T, N, N> chunk;
#pragma unroll
        for (int x = 0; x < N; x++) assign(chunk.at[x], stored.at[x]);
        store_shared(to + line * PITCH + column * sizeof(T), chunk.packets[0]);
    }
}

template <class P> struct AttentionOnThreads {
    typedef typename Either<P::WEIGHS_HALVES, Half, float>::Type Value;
    static constexpr int ACROSS = 8, DOWN = THREADS / ACROSS, HEIGHT = P::BLOCK_ROWS / DOWN, LONG = P::STAGE_KEYS / ACROSS, RUN = P::RUN;
    // Chunks of a query or a key, and of a thread's columns.
    static constexpr int DEEP = divide_up(P::DEPTH, 4), WIDE = divide_up(P::COLUMNS, ACROSS * RUN);
    static constexpr int PITCH = 16 * (DEEP | 1), VALUE_PITCH = 16 * ACROSS * WIDE, POWER_PITCH = 4 * P::STAGE_KEYS + 32;
    static constexpr int KEYS_AT = P::BLOCK_ROWS * PITCH, VALUES_AT = KEYS_AT + P::STAGE_KEYS * PITCH, POWERS_AT = VALUES_AT + P::STAGE_KEYS * VALUE_PITCH;

    const Arguments& arguments;
    const Attending<P> block;
    const Shared shared = shared_memory<POWERS_AT + P::BLOCK_ROWS * POWER_PITCH>();
    const unsigned across = threadIdx.x % ACROSS, down = threadIdx.x / ACROSS;
    Query<P> rows[HEIGHT];
    float sums[HEIGHT][WIDE][RUN] = {};
    // What a stage's sums in halves are to be multiplied by.
    float weights[HEIGHT];

    DEVICE AttentionOnThreads(const Arguments& arguments) : arguments(arguments), block(arguments) {
#pragma unroll
        for (int y = 0; y < HEIGHT; y++) rows[y] = Query<P>(arguments, block.head, block.top + down + y * DOWN);
        auto query = [&](int line) { return Query<P>(arguments, block.head, block.top + line).start; };
        stage_lines<float, P::BLOCK_ROWS, DEEP, PITCH, P::QUERIES_ALIGNED>(shared, P::BLOCK_ROWS, P::DEPTH, query);
    }

    DEVICE void fetch(int key) const {
        auto key_at = [&](int line) { return block.keys + (key + line) * P::KEY_STRIDE; };
        auto value_at = [&](int line) { return block.values + (key + line) * P::VALUE_STRIDE; };
        stage_lines<float, P::STAGE_KEYS, DEEP, PITCH, P::KEYS_ALIGNED>(shared + KEYS_AT, block.end - key, P::DEPTH, key_at);
        stage_lines<Value, P::STAGE_KEYS, ACROSS * WIDE, VALUE_PITCH, P::VALUES_ALIGNED>(shared + VALUES_AT, block.end - key, P::COLUMNS, value_at);
    }

    DEVICE void multiply_keys(float (&scores)[HEIGHT][LONG]) const {
#pragma unroll 4
        for (int chunk = 0; chunk < DEEP; chunk++) {
            float left[HEIGHT][4], right[LONG][4];
#pragma unroll
            for (int y = 0; y < HEIGHT; y++) load_floats(left[y], shared + (down + y * DOWN) * PITCH + 16 * chunk);
#pragma unroll
            for (int x = 0; x < LONG; x++) load_floats(right[x], shared + KEYS_AT + (across + x * ACROSS) * PITCH + 16 * chunk);
#pragma unroll
            for (int at = 0; at < 4 * HEIGHT * LONG; at++) {
                const int x = at % LONG, y = at / LONG % HEIGHT, word = at / LONG / HEIGHT;
                scores[y][x] = fmaf(left[y][word], right[x][word], scores[y][x]);
            }
        }
    }

    // Leaves one row's powers in shared memory. As halves they add up to a half, so their sums neither overflow nor vanish.
    DEVICE void exponentiate(int y, int key, float (&scores)[LONG]) {
        float highest = -INFINITE, total = 0;
#pragma unroll
        for (int x = 0; x < LONG; x++) highest = fmaxf(highest, scores[x] = rows[y].score(scores[x], key + across + x * ACROSS));
        const float factor = rows[y].raise(highest_among<ACROSS>(highest));
#pragma unroll
        for (int x = 0; x < LONG; x++) total += scores[x] = rows[y].power(scores[x]);
        total = sum_among<ACROSS>(total);
        rows[y].total += total;
        weights[y] = 2 * total;
        const float share = total == 0 ? 0 : 1 / weights[y];
#pragma unroll
        for (int x = 0; x < LONG; x++) {
            const unsigned word = P::WEIGHS_HALVES ? pack_halves(scores[x] * share, scores[x] * share) : __float_as_uint(scores[x]);
            store_shared(shared + POWERS_AT + (down + y * DOWN) * POWER_PITCH + 4 * (across + x * ACROSS), Words<1>{{word}});
        }
#pragma unroll
        for (int at = 0; at < WIDE * RUN; at++) sums[y][at / RUN][at % RUN] *= factor;
    }

    DEVICE void weigh() {
        Vector<Half, 8, 8> parts[HEIGHT][WIDE] = {};
#pragma unroll 2
        for (int key = 0; key < P::STAGE_KEYS; key += 4) {
            Words<4> left[HEIGHT];
#pragma unroll
            for (int y = 0; y < HEIGHT; y++) load_shared(left[y], shared + POWERS_AT + (down + y * DOWN) * POWER_PITCH + 4 * key);
#pragma unroll
            for (int at = 0; at < 4 * WIDE; at++) {
                const int x = at % WIDE, line = at / WIDE;
                Words<4> right;
                load_shared(right, shared + VALUES_AT + (key + line) * VALUE_PITCH + 16 * (across + x * ACROSS));
#pragma unroll
                for (int own = 0; own < 4 * HEIGHT; own++) {
                    const int word = own % 4, y = own / 4;
                    if (P::WEIGHS_HALVES) parts[y][x].words[word] = multiply_add_halves(left[y].at[line], right.at[word], parts[y][x].words[word]);
                    else sums[y][x][word] = fmaf(__uint_as_float(left[y].at[line]), __uint_as_float(right.at[word]), sums[y][x][word]);
                }
            }
        }
#pragma unroll
        for (int at = 0; at < HEIGHT * WIDE * RUN; at++) {
            const int lane = at % RUN, x = at / RUN % WIDE, y = at / RUN / WIDE;
            if (P::WEIGHS_HALVES) sums[y][x][lane] += weights[y] * to_float(parts[y][x].at[lane]);
        }
    }

    DEVICE void finish() const {
#pragma unroll
        for (int at = 0; at < HEIGHT * WIDE; at++) {
            const int x = at % WIDE, y = at / WIDE;
            Attended<P> run = {block.head, block.top + down + y * DOWN, (across + x * ACROSS) * RUN, rows[y]};
#pragma unroll
            for (int lane = 0; lane < RUN; lane++) run.sums[lane] = sums[y][x][lane];
            run.store_part(arguments, block.part);
        }
    }
};

template <class P> DEVICE void attend_on_threads(const Arguments& arguments) {
    typedef AttentionOnThreads<P> Task;
    Task task(arguments);
#pragma unroll 1
    for (int key = task.block.first; key < task.block.end; key += P::STAGE_KEYS) {
        task.fetch(key);
        __syncthreads();
        float scores[Task::HEIGHT][Task::LONG] = {};
        task.multiply_keys(scores);
#pragma unroll
        for (int y = 0; y < Task::HEIGHT; y++) task.exponentiate(y, key, scores[y]);
        __syncthreads();
        task.weigh();
        __syncthreads();
    }
    task.finish();
}
