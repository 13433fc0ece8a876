// Sums on tensor cores. A warp has HEIGHT by WIDTH squares of 16 x 16. The block's four warps lie DOWN by ACROSS, and
// any that are left over take slices of each stage's depth.

template <int DOWN_, int ACROSS, int HEIGHT_, int WIDTH> struct Warps {
    static constexpr int DOWN = DOWN_, HEIGHT = HEIGHT_, SLICES = THREADS / 32 / DOWN / ACROSS;
    static constexpr int ROWS = 16 * DOWN * HEIGHT, COLUMNS = 16 * ACROSS * WIDTH;

    static DEVICE unsigned lane() { return threadIdx.x % 32; }
    static DEVICE unsigned slice() { return SLICES == 1 ? 0 : threadIdx.x / 32 / ACROSS / DOWN; }
    static DEVICE unsigned top() { return threadIdx.x / 32 / ACROSS % DOWN * 16 * HEIGHT; }
    static DEVICE unsigned left() { return threadIdx.x / 32 % ACROSS * 16 * WIDTH; }
    // Where it stores one row of its squares: below the warps above it, and those of earlier slices.
    static DEVICE Shared corner(Shared start, int pitch) { return start + threadIdx.x / 32 / ACROSS * 16 * pitch + 4 * left(); }
    DEVICE void widen() {}
};

DEVICE unsigned bits_of(float sum) { return __float_as_uint(sum); }
DEVICE unsigned bits_of(int sum) { return sum; }

// From sm_80 on. Of each 16 x 8 sums, lane `l` has columns `2 (l % 4)` and the next, in rows `l / 4` and eight below.
template <class Sum_, int DOWN, int ACROSS, int HEIGHT, int WIDTH, int CHUNKS> struct OnMma : Warps<DOWN, ACROSS, HEIGHT, WIDTH> {
    typedef Warps<DOWN, ACROSS, HEIGHT, WIDTH> Warp;
    typedef Sum_ Sum;
    typedef Swizzled<CHUNKS> Layout;
    static constexpr int OWN_ROWS = 2 * HEIGHT, OWN_COLUMNS = 4 * WIDTH, LANES_ACROSS = 4, NEIGHBOURS = 2;
    Sum sums[HEIGHT][2 * WIDTH][4] = {};

    static DEVICE unsigned row(int y) { return Warp::top() + Warp::lane() / 4 + 8 * y; }
    DEVICE Sum sum(int y, int x) const { return sums[y / 2][x / 2][y % 2 * 2 + x % 2]; }
    DEVICE void begin_with(int y, int x, int start) { sums[y / 2][x / 2][y % 2 * 2 + x % 2] = start; }

    DEVICE void add(Shared rows, Shared columns) {
        const unsigned lane = Warp::lane(), first = 32 * Warp::slice();
        // The quarters of the left square go down and then along the depth; those of the right, the other way.
        const unsigned own_row = Layout::at(Warp::top() + lane % 16, first + lane / 16 * 16);
        const unsigned own_column = Layout::at(Warp::left() + lane / 16 * 8 + lane % 8, first + lane / 8 % 2 * 16);
#pragma unroll
        for (unsigned byte = 0; byte < Layout::BYTES; byte += 32 * Warp::SLICES) {
            unsigned left[HEIGHT][4], right[WIDTH][4];
#pragma unroll
            for (int y = 0; y < HEIGHT; y++) load_matrices(left[y], rows + (own_row ^ byte) + 16 * y * Layout::PITCH);
#pragma unroll
            for (int x = 0; x < WIDTH; x++) load_matrices(right[x], columns + (own_column ^ byte) + 16 * x * Layout::PITCH);
#pragma unroll
            for (int at = 0; at < HEIGHT * 2 * WIDTH; at++) {
                const int y = at % HEIGHT, x = at / HEIGHT;
                multiply_matrices(left[y], right[x / 2] + x % 2 * 2, sums[y][x]);
            }
        }
    }

    DEVICE void store(int y, Shared start, int pitch) const {
        const Shared own = Warp::corner(start, pitch) + Warp::lane() / 4 * pitch + Warp::lane() % 4 * 8;
#pragma unroll
        for (int at = 0; at < 4 * WIDTH; at++) {
            const Sum* pair = sums[y][at / 2] + at % 2 * 2;
            store_shared(own + at % 2 * 8 * pitch + at / 2 * 32, Words<2>{{bits_of(pair[0]), bits_of(pair[1])}});
        }
    }
};

template <class Cores, int DOWN, int ACROSS, int HEIGHT, int WIDTH, int CHUNKS> struct OnWmma : Warps<DOWN, ACROSS, HEIGHT, WIDTH> {
    typedef Warps<DOWN, ACROSS, HEIGHT, WIDTH> Warp;
    typedef typename Cores::Sum Sum;
    typedef Padded<CHUNKS> Layout;
    static constexpr int STEP = 16 * sizeof(typename Cores::Element);
    Sum sums[HEIGHT][WIDTH][8] = {};

    DEVICE void add(Shared rows, Shared columns) {
        rows += Layout::at(Warp::top(), STEP * Warp::slice());
        columns += Layout::at(Warp::left(), STEP * Warp::slice());
#pragma unroll
        for (int byte = 0; byte < Layout::BYTES; byte += STEP * Warp::SLICES) {
            typename Cores::Right right[WIDTH];
#pragma unroll
            for (int x = 0; x < WIDTH; x++) Cores::load(right[x], columns + Layout::at(16 * x, byte), Layout::PITCH);
#pragma unroll
            for (int y = 0; y < HEIGHT; y++) {
                typename Cores::Left left;
                Cores::load(left, rows + Layout::at(16 * y, byte), Layout::PITCH);
#pragma unroll
                for (int x = 0; x < WIDTH; x++) Cores::multiply_add(left, right[x], sums[y][x]);
            }
        }
    }

    DEVICE void store(int y, Shared start, int pitch) const {
#pragma unroll
        for (int x = 0; x < WIDTH; x++) Cores::store(sums[y][x], Warp::corner(start, pitch) + 64 * x, pitch);
    }
};
