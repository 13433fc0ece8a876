// Takes the place of the kernels' own header: the same functions, as the PTX manual defines their instructions.

#define DEVICE inline

struct Half { unsigned short bits; };

DEVICE float to_float(Half value) { return with_bits<_Float16>(value); }
DEVICE Half to_half(float value) { return with_bits<Half>((_Float16)value); }

DEVICE unsigned multiply_add_halves(unsigned a, unsigned b, unsigned sums) {
    auto lane = [](unsigned word, int shift) { return to_float(Half{(unsigned short)(word >> shift)}); };
    auto result = [&](int shift) { return (unsigned)to_half(lane(a, shift) * lane(b, shift) + lane(sums, shift)).bits << shift; };
    return result(0) | result(16);
}

DEVICE int dot_bytes(unsigned a, unsigned b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += (signed char)(a >> shift) * (signed char)(b >> shift);
    return sum;
}

DEVICE unsigned exchange(unsigned value, int mask) {
    // Two sets, so that a thread which is a step ahead overwrites nothing that another has yet to read.
    static unsigned values[2][1024];
    static bool turns[1024];
    const bool turn = turns[threadIdx.x] ^= 1;
    values[turn][threadIdx.x] = value;
    wait_for_others();
    return values[turn][threadIdx.x ^ mask];
}

// Which lane holds which element is unspecified. Here a lane has half a row of sums, and all that goes into them.
template <class E, class S, int FRAGMENT_BYTES> struct Cores {
    typedef E Element;
    typedef S Sum;
    struct Left { Sum row[16]; };
    struct Right { Sum columns[8][16]; };

    static int row() { return threadIdx.x % 32 / 2; }
    static int column() { return threadIdx.x % 2 * 8; }
    static float widen(Half value) { return to_float(value); }
    static int widen(signed char value) { return value; }

    template <class T> static void require_aligned(const T* start, int stride, int bytes) {
        if ((unsigned long)start % bytes || stride * sizeof(T) % bytes || stride * sizeof(T) % 16) __builtin_trap();
    }

    static void load(Left& to, const Element* from, int stride) {
        require_aligned(from, stride, FRAGMENT_BYTES);
        for (int k = 0; k < 16; k++) to.row[k] = widen(from[row() * stride + k]);
    }
    static void load(Right& to, const Element* from, int stride) {
        require_aligned(from, stride, FRAGMENT_BYTES);
        for (int at = 0; at < 128; at++) to.columns[at / 16][at % 16] = widen(from[(column() + at / 16) * stride + at % 16]);
    }
    static void multiply_add(const Left& a, const Right& b, Sum (&sums)[8]) {
        for (int at = 0; at < 128; at++) sums[at % 8] += a.row[at / 8] * b.columns[at % 8][at / 8];
    }
    static void store(const Sum (&sums)[8], Sum* to, int stride) {
        require_aligned(to, stride, 32);
        for (int at = 0; at < 8; at++) to[row() * stride + column() + at] = sums[at];
    }
};

typedef Cores<Half, float, 32> HalfCores;
typedef Cores<signed char, int, 8> ByteCores;
