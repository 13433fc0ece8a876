// Sums that threads compute on their own, on GPUs or in types that have no tensor cores.

// Each of these adds a word of a row times a word of a column to a part. `widen` moves the part into the sum.
template <class T> struct WideParts {
    typedef T Sum;
    typedef T Part;
    static DEVICE void widen(T& sum, T& part) { sum = part; }
};

struct Floats : WideParts<float> {
    static constexpr bool UNPACKS = false;
    static DEVICE float add(unsigned a, unsigned b, float part) { return fmaf(__uint_as_float(a), __uint_as_float(b), part); }
};

struct PlainBytes : WideParts<int> {
    static constexpr bool UNPACKS = true;
    static DEVICE int add(unsigned a, unsigned b, int part) {
#pragma unroll
        for (int shift = 0; shift < 32; shift += 8) part += (Byte)(a >> shift) * (signed char)(b >> shift);
        return part;
    }
};

struct DottedBytes : WideParts<int> {
    // For a TX2, the assembler spells the instruction out.
    static constexpr bool UNPACKS = ARCHITECTURE == 62;
    static DEVICE int add(unsigned a, unsigned b, int part) { return dot_bytes(a, b, part); }
};

struct PackedHalves {
    typedef float Sum;
    typedef unsigned Part;
    static constexpr bool UNPACKS = false;
    static DEVICE unsigned add(unsigned a, unsigned b, unsigned part) { return multiply_add_halves(a, b, part); }

    static DEVICE void widen(float& sum, unsigned& part) {
        const float low = to_float(Half{(unsigned short)part}), high = to_float(Half{(unsigned short)(part >> 16)});
        float both = low + high;
        // Overflows of both signs must not make a NaN, and one from the input must stay.
        if (low == low && high == high) both = fmaxf(fminf(both, 131008), -131008);
        sum += both;
        part = 0;
    }
};

// A thread's rows lie DOWN apart and its columns ACROSS, so that neighbours read the same line or the next.
template <class Math, int DOWN, int ACROSS, int HEIGHT, int WIDTH, int CHUNKS> struct OnThreads {
    typedef typename Math::Sum Sum;
    typedef Padded<CHUNKS> Layout;
    static constexpr int ROWS = DOWN * HEIGHT, COLUMNS = ACROSS * WIDTH;
    static constexpr int OWN_ROWS = HEIGHT, OWN_COLUMNS = WIDTH, LANES_ACROSS = ACROSS, NEIGHBOURS = 1;
    Sum sums[HEIGHT][WIDTH] = {};
    typename Math::Part parts[HEIGHT][WIDTH] = {};

    static DEVICE unsigned row(int y) { return threadIdx.x / ACROSS + y * DOWN; }
    static DEVICE unsigned left() { return 0; }
    DEVICE Sum sum(int y, int x) const { return sums[y][x]; }
    DEVICE void begin_with(int y, int x, int start) { parts[y][x] = start; }

    DEVICE void add(Shared rows, Shared columns) {
        // Bytes that are picked apart take five times the code, and four times the registers.
        constexpr int UNROLLED = Math::UNPACKS ? 1 : CHUNKS;
#pragma unroll UNROLLED
        for (int byte = 0; byte < Layout::BYTES; byte += 16) {
            Words<4> left[HEIGHT], right[WIDTH];
#pragma unroll
            for (int x = 0; x < WIDTH; x++) load_shared(right[x], columns + Layout::at(threadIdx.x % ACROSS, byte) + x * ACROSS * Layout::PITCH);
#pragma unroll
            for (int y = 0; y < HEIGHT; y++) {
                load_shared(left[y], rows + Layout::at(row(0), byte) + y * DOWN * Layout::PITCH);
#pragma unroll
                for (int word = 0; word < 4; word++) {
                    if (!Math::UNPACKS) add_word(y, left[y], right, word);
                }
            }
#pragma unroll
            for (int at = 0; at < 4 * HEIGHT; at++) {
                if (Math::UNPACKS) add_word(at % HEIGHT, left[at % HEIGHT], right, at / HEIGHT);
            }
        }
    }

    DEVICE void add_word(int y, const Words<4>& left, const Words<4> (&right)[WIDTH], int word) {
#pragma unroll
        for (int x = 0; x < WIDTH; x++) parts[y][x] = Math::add(left.at[word], right[x].at[word], parts[y][x]);
    }

    DEVICE void widen() {
#pragma unroll
        for (int at = 0; at < HEIGHT * WIDTH; at++) Math::widen(sums[at / WIDTH][at % WIDTH], parts[at / WIDTH][at % WIDTH]);
    }
};
