// Takes the place of the kernels' own header: the same functions, as the PTX manual defines their instructions.

#define DEVICE inline

struct Half { unsigned short bits; };
template <int N> struct alignas(4 * N) Words { unsigned at[N]; };

BUILTIN float to_float(Half value) { return with_bits<_Float16>(value); }
BUILTIN Half to_half(float value) { return with_bits<Half>((_Float16)value); }
BUILTIN float reciprocal(float x) { return 1 / x; }
BUILTIN float power_of_two(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
BUILTIN float at_least(float x, float low) { return x < low ? low : x; }
BUILTIN float at_most(float x, float high) { return x > high ? high : x; }
BUILTIN unsigned pack_halves(float low, float high) { return to_half(low).bits | (unsigned)to_half(high).bits << 16; }
BUILTIN unsigned to_byte(float value) { return value > 255 ? 255 : value > 0 ? __builtin_rintf(value) : 0; }
BUILTIN unsigned pack_bytes(float low, float high, unsigned above) { return above << 16 | to_byte(high) << 8 | to_byte(low); }

BUILTIN unsigned multiply_add_halves(unsigned a, unsigned b, unsigned sums) {
    const auto x = with_bits<Halves>(a), y = with_bits<Halves>(b), z = with_bits<Halves>(sums);
    running->multiply_adds += 2;
    return pack_halves((float)x.low * (float)y.low + (float)z.low, (float)x.high * (float)y.high + (float)z.high);
}

BUILTIN unsigned clamp_halves(unsigned pair, unsigned low, unsigned high) {
    const auto x = with_bits<Halves>(pair), lows = with_bits<Halves>(low), highs = with_bits<Halves>(high);
    return pack_halves(at_most(at_least(x.low, lows.low), highs.low), at_most(at_least(x.high, lows.high), highs.high));
}

BUILTIN int dot_bytes(unsigned a, unsigned b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += (unsigned char)(a >> shift) * (signed char)(b >> shift);
    running->multiply_adds += 4;
    return sum;
}

BUILTIN void await_earlier_kernels() { running->await_earlier_kernels(); }

BUILTIN unsigned exchange(unsigned value, int mask) { return running->from_lane(value, threadIdx.x % 32 ^ mask); }
BUILTIN unsigned from_lane(unsigned value, unsigned lane) { return running->from_lane(value, lane % 32); }

template <class T> BUILTIN const T* settled(const T* address) { return address; }

template <class T> BUILTIN T load_global(const T* from) {
    if (running->is_counting) running->count_global(from, sizeof(T));
    return *from;
}

template <class T> BUILTIN void store_global(T* to, T value) {
    if (running->is_counting) running->count_global(to, sizeof(T));
    *to = value;
}

BUILTIN int load_settled(const int* from) { return *from; }
template <class T> BUILTIN void from_here_on(T*&) {}
template <int N> BUILTIN void load_input(Words<N>& to, const void* from) { to = load_global((const Words<N>*)from); }

typedef unsigned Shared;

template <int BYTES> BUILTIN Shared shared_memory() { return running->declare_shared(BYTES), 0; }
template <int N> BUILTIN void load_shared(Words<N>& to, Shared from) { running->load_shared(&to, from, 4 * N); }
template <int N> BUILTIN void store_shared(Shared to, Words<N> from) { running->store_shared(to, &from, 4 * N); }
template <int BYTES, bool> BUILTIN void copy_async(Shared to, const void* from, int bytes) { running->copy_async(to, from, BYTES, bytes); }
BUILTIN void commit_copies() { running->commit_copies(); }
template <int LEFT> BUILTIN void wait_for_copies() { running->wait_for_copies(LEFT); }
BUILTIN void load_matrices(unsigned (&to)[4], Shared line) { running->load_matrices(to, line, false); }
BUILTIN void load_transposed_matrices(unsigned (&to)[4], Shared line) { running->load_matrices(to, line, true); }
BUILTIN void multiply_matrices(const unsigned (&a)[4], const unsigned* b, float (&sums)[4]) { running->multiply(Product::MmaHalves, a, b, sums); }
BUILTIN void multiply_matrices(const unsigned (&a)[4], const unsigned* b, int (&sums)[4]) { running->multiply(Product::MmaBytes, a, b, sums); }

// `wmma` does not say which lane holds what. Here a lane has half a line of each matrix, and four pairs of sums.
template <class E, class S, Product PRODUCT> struct Cores {
    typedef E Element;
    typedef S Sum;
    struct Left { unsigned words[2 * sizeof(E)]; };
    typedef Left Right;

    BUILTIN void load(Left& to, Shared from, int pitch) {
        const unsigned lane = threadIdx.x % 32;
        running->require(from % (16 * sizeof(E)) == 0 && pitch % 16 == 0, "a matrix of wmma is misaligned");
        running->load_shared(&to, sizeof(E) == 2 ? from + lane % 16 * pitch + lane / 16 * 16 : from + lane / 2 * pitch + lane % 2 * 8, sizeof to);
    }
    BUILTIN void multiply_add(const Left& a, const Right& b, Sum (&sums)[8]) { running->multiply(PRODUCT, a.words, b.words, sums); }
    BUILTIN void store(const Sum (&sums)[8], Shared to, int pitch) {
        const unsigned lane = threadIdx.x % 32;
        running->require(to % 32 == 0 && pitch % 32 == 0, "the sums of wmma are misaligned");
        for (int pair = 0; pair < 4; pair++) running->store_shared(to + (lane / 4 + pair % 2 * 8) * pitch + lane % 4 * 8 + pair / 2 * 32, sums + 2 * pair, 8);
    }
};

typedef Cores<Half, float, Product::WmmaHalves> HalfCores;
typedef Cores<signed char, int, Product::WmmaBytes> ByteCores;
