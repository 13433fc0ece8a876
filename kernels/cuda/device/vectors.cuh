// Runs of neighbouring elements, which move in as few instructions as their alignment allows.

template <int BYTES> struct Bits { typedef Words<BYTES / 4> Type; };
template <> struct Bits<1> { typedef Byte Type; };
template <> struct Bits<2> { typedef unsigned short Type; };

// N elements in aligned packets, each of which moves in one instruction. ALIGNED is how many elements the address is
// known to be a multiple of, and any `count` too.
template <class T, int N, int ALIGNED> union Vector {
    static constexpr int PACKET = least(least(N, ALIGNED), 16 / sizeof(T));
    typedef typename Bits<PACKET * sizeof(T)>::Type Packet;
    unsigned words[(N * sizeof(T) + 3) / 4];
    Packet packets[N / PACKET];
    T at[N];

    // Elements from `count` on are zero. A stride other than one needs packets of one.
    static DEVICE Vector load(const T* from, int count = N, int stride = 1) {
        Vector vector = {};
#pragma unroll
        for (int index = 0; index < N; index += PACKET) {
            if (index < count) vector.packets[index / PACKET] = load_global((const Packet*)(from + index * stride));
        }
        return vector;
    }

    DEVICE void store(T* to, int count = N, int stride = 1) const {
#pragma unroll
        for (int index = 0; index < N; index += PACKET) {
            if (index < count) store_global((Packet*)(to + index * stride), packets[index / PACKET]);
        }
    }
};

template <int N, int ALIGNED, class T> DEVICE Vector<T, N, ALIGNED> load_run(const T* from, int count = N) { return Vector<T, N, ALIGNED>::load(from, count); }

template <int N> DEVICE void load_floats(float (&to)[N], Shared from) {
#pragma unroll
    for (int first = 0; first < N; first += 4) {
        Words<4> four;
        load_shared(four, from + 4 * first);
#pragma unroll
        for (int word = 0; word < 4; word++) to[first + word] = __uint_as_float(four.at[word]);
    }
}

// These round. Halves overflow to infinity, and bytes saturate once they have their zero point.

template <int N, int ALIGNED> DEVICE void narrow(Vector<float, N, ALIGNED>& to, const float (&from)[N], int) {
#pragma unroll
    for (int index = 0; index < N; index++) to.at[index] = from[index];
}

template <int N, int ALIGNED> DEVICE void narrow(Vector<Half, N, ALIGNED>& to, const float (&from)[N], int) {
#pragma unroll
    for (int index = 0; index < N; index += 2) to.words[index / 2] = pack_halves(from[index], from[(index + 1) % N]);
}

template <int N, int ALIGNED> DEVICE void narrow(Vector<Byte, N, ALIGNED>& to, const float (&from)[N], int zero) {
    auto level = [&](int index) { return zero == 0 ? from[index % N] : rintf(from[index % N]) + zero; };
#pragma unroll
    for (int index = 0; index < N; index += 4) {
        to.words[index / 4] = pack_bytes(level(index), level(index + 1), pack_bytes(level(index + 2), level(index + 3), 0));
    }
}

// One element as a float, less a zero point.
template <class T, int N, int ALIGNED> DEVICE float centred(const Vector<T, N, ALIGNED>& vector, int index, int) {
    return to_float(vector.at[index]);
}

// A byte becomes the low bits of 2^23, since conversions issue at an eighth of the rate.
template <int N, int ALIGNED> DEVICE float centred(const Vector<Byte, N, ALIGNED>& vector, int index, int zero) {
    return __uint_as_float(__byte_perm(0x4b000000, vector.words[index / 4], 0x3214 + index % 4)) - (8388608.0f + zero);
}
