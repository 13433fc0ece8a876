// All that is written in PTX. NVRTC brings no headers. What an ARCHITECTURE below 80 uses exists in PTX 6.5.

#define DEVICE __device__ __forceinline__

struct Half { unsigned short bits; };
template <int N> struct alignas(4 * N) Words { unsigned at[N]; };

DEVICE float to_float(Half value) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
    return result;
}

DEVICE Half to_half(float value) {
    Half result;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(value));
    return result;
}

// These are within two units of the last place.
DEVICE float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
DEVICE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Bounds that NaN survives.
#if ARCHITECTURE >= 80
DEVICE float at_least(float x, float low) {
    asm("max.ftz.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
    return x;
}
DEVICE float at_most(float x, float high) {
    asm("min.ftz.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(high));
    return x;
}
#else
DEVICE float at_least(float x, float low) { return x < low ? low : x; }
DEVICE float at_most(float x, float high) { return x > high ? high : x; }
#endif

DEVICE unsigned pack_halves(float low, float high) {
    unsigned pair;
#if ARCHITECTURE >= 80
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
    asm("mov.b32 %0, {%1, %2};" : "=r"(pair) : "h"(to_half(low).bits), "h"(to_half(high).bits));
#endif
    return pair;
}

// Rounds and saturates two numbers to bytes, and puts them below the low half of `above`.
DEVICE unsigned pack_bytes(float low, float high, unsigned above) {
#if ARCHITECTURE >= 72
    asm("{ .reg .s32 low, high; cvt.rni.s32.f32 low, %1; cvt.rni.s32.f32 high, %2; cvt.pack.sat.u8.s32.b32 %0, high, low, %0; }"
        : "+r"(above) : "f"(low), "f"(high));
    return above;
#else
    return above << 16 | min(__float2uint_rn(high), 255u) << 8 | min(__float2uint_rn(low), 255u);
#endif
}

// Two halves in each word. From sm_53 on.
DEVICE unsigned multiply_add_halves(unsigned a, unsigned b, unsigned sums) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sums) : "r"(a), "r"(b));
    return sums;
}

// From sm_80 on. Two halves in each word, and NaN survives.
DEVICE unsigned clamp_halves(unsigned pair, unsigned low, unsigned high) {
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(low));
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(pair) : "r"(high));
    return pair;
}

// Four unsigned bytes times four signed ones. From sm_61 on.
DEVICE int dot_bytes(unsigned a, unsigned b, int sum) {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

// From sm_90 on, a kernel may start before those that it follows have ended. Every thread calls this before it touches
// anything but weights. The next kernel may then start in its turn.
DEVICE void await_earlier_kernels() {
#if ARCHITECTURE >= 90
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" : : : "memory");
#endif
}

// The value of the lane whose number differs by `mask`. The whole warp calls it.
DEVICE unsigned exchange(unsigned value, int mask) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(mask));
    return value;
}

// The value of the given lane. The whole warp calls it.
DEVICE unsigned from_lane(unsigned value, unsigned lane) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(lane));
    return value;
}

#define TWO(kind, words) kind(words[0]), kind(words[1])
#define FOUR(kind, words) TWO(kind, words), kind(words[2]), kind(words[3])
#define EIGHT(kind, words) FOUR(kind, words), kind(words[4]), kind(words[5]), kind(words[6]), kind(words[7])
#define FIRST_FOUR "{%0, %1, %2, %3}"
#define FIRST_EIGHT "{%0, %1, %2, %3, %4, %5, %6, %7}"

// Keeps the compiler from taking an address apart, and adding up its terms again for each use.
template <class T> DEVICE const T* settled(const T* address) {
    asm("" : "+l"(address));
    return address;
}

// Plain accesses, by names that let a stand-in count their sectors.
template <class T> DEVICE T load_global(const T* from) { return *from; }
template <class T> DEVICE void store_global(T* to, T value) { *to = value; }

// Equal loads of these become one, so the kernel must not write what it reads so. They stay behind `from_here_on`.
DEVICE int load_settled(const int* from) {
    int value;
    asm("ld.global.s32 %0, [%1];" : "=r"(value) : "l"(from));
    return value;
}
template <class T> DEVICE void from_here_on(T*& address) { asm volatile("" : "+l"(address)); }

// Loads of what the kernel does not write. Before Xavier, only these pass through the first cache.
DEVICE void load_input(Words<1>& to, const void* from) { asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(to.at[0]) : "l"(from)); }
DEVICE void load_input(Words<2>& to, const void* from) { asm volatile("ld.global.nc.v2.u32 {%0, %1}, [%2];" : TWO("=r", to.at) : "l"(from)); }
DEVICE void load_input(Words<4>& to, const void* from) { asm volatile("ld.global.nc.v4.u32 " FIRST_FOUR ", [%4];" : FOUR("=r", to.at) : "l"(from)); }

// An address in shared memory. Kernels reach that only through these functions, so that a stand-in sees every access.
typedef unsigned Shared;

template <int BYTES> DEVICE Shared shared_memory() {
    __shared__ Words<32> memory[(BYTES + 127) / 128];
    Shared address;
    asm("{ .reg .u64 at; cvta.to.shared.u64 at, %1; cvt.u32.u64 %0, at; }" : "=r"(address) : "l"(memory));
    return address;
}

DEVICE void load_shared(Words<1>& to, Shared from) { asm volatile("ld.shared.u32 %0, [%1];" : "=r"(to.at[0]) : "r"(from) : "memory"); }
DEVICE void load_shared(Words<2>& to, Shared from) { asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : TWO("=r", to.at) : "r"(from) : "memory"); }
DEVICE void load_shared(Words<4>& to, Shared from) { asm volatile("ld.shared.v4.u32 " FIRST_FOUR ", [%4];" : FOUR("=r", to.at) : "r"(from) : "memory"); }
DEVICE void store_shared(Shared to, Words<1> from) { asm volatile("st.shared.u32 [%1], %0;" : : "r"(from.at[0]), "r"(to) : "memory"); }
DEVICE void store_shared(Shared to, Words<2> from) { asm volatile("st.shared.v2.u32 [%2], {%0, %1};" : : TWO("r", from.at), "r"(to) : "memory"); }
DEVICE void store_shared(Shared to, Words<4> from) { asm volatile("st.shared.v4.u32 [%4], " FIRST_FOUR ";" : : FOUR("r", from.at), "r"(to) : "memory"); }

// From sm_80 on. Starts to copy `bytes`, and to fill the rest of BYTES with zeros. Pieces under 16 bytes always stay in
// the first cache.
template <int BYTES, bool IS_READ_AGAIN> DEVICE void copy_async(Shared to, const void* from, int bytes) {
    if (BYTES < 16 || IS_READ_AGAIN) asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" : : "r"(to), "l"(from), "n"(BYTES), "r"(bytes) : "memory");
    else asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" : : "r"(to), "l"(from), "r"(bytes) : "memory");
}

// Closes a group of this thread's copies, and waits until at most LEFT groups are under way.
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }
template <int LEFT> DEVICE void wait_for_copies() { asm volatile("cp.async.wait_group %0;" : : "n"(LEFT) : "memory"); }

// From sm_80 on. Each lane names a line of 16 bytes. Word `i` is from the lines of lanes `8 i` and on: lane `l` gets
// word `l % 4` of line `l / 4`.
DEVICE void load_matrices(unsigned (&to)[4], Shared line) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 " FIRST_FOUR ", [%4];" : FOUR("=r", to) : "r"(line) : "memory");
}

// Likewise, but lane `l` gets half `l / 4` of the lines `2 (l % 4)` and the next.
DEVICE void load_transposed_matrices(unsigned (&to)[4], Shared line) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 " FIRST_FOUR ", [%4];" : FOUR("=r", to) : "r"(line) : "memory");
}

// From sm_80 on. 16 rows times 8 columns, over 32 bytes: halves, or unsigned bytes times signed ones.
DEVICE void multiply_matrices(const unsigned (&a)[4], const unsigned* b, float (&sums)[4]) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 " FIRST_FOUR ", {%4, %5, %6, %7}, {%8, %9}, " FIRST_FOUR ";"
                 : FOUR("+f", sums) : FOUR("r", a), TWO("r", b));
}
DEVICE void multiply_matrices(const unsigned (&a)[4], const unsigned* b, int (&sums)[4]) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 " FIRST_FOUR ", {%4, %5, %6, %7}, {%8, %9}, " FIRST_FOUR ";"
                 : FOUR("+r", sums) : FOUR("r", a), TWO("r", b));
}

// From sm_72 on, `wmma` works on matrices of 16 x 16, and does not say which lane has what. The left matrix lies by
// rows and the right one by columns. Pitches are multiples of 16 bytes, and matrices of halves or sums start on 32.

struct HalfCores {
    typedef Half Element;
    typedef float Sum;
    struct Left { unsigned words[8]; };
    struct Right { unsigned words[8]; };

    static DEVICE void load(Left& to, Shared from, int pitch) {
        asm volatile("wmma.load.a.sync.aligned.row.m16n16k16.shared.f16 " FIRST_EIGHT ", [%8], %9;"
                     : EIGHT("=r", to.words) : "r"(from), "r"(pitch / 2) : "memory");
    }
    static DEVICE void load(Right& to, Shared from, int pitch) {
        asm volatile("wmma.load.b.sync.aligned.col.m16n16k16.shared.f16 " FIRST_EIGHT ", [%8], %9;"
                     : EIGHT("=r", to.words) : "r"(from), "r"(pitch / 2) : "memory");
    }
    static DEVICE void multiply_add(const Left& a, const Right& b, float (&sums)[8]) {
        asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 " FIRST_EIGHT ", {%8, %9, %10, %11, %12, %13, %14, %15}, "
                     "{%16, %17, %18, %19, %20, %21, %22, %23}, " FIRST_EIGHT ";"
                     : EIGHT("+f", sums) : EIGHT("r", a.words), EIGHT("r", b.words));
    }
    static DEVICE void store(const float (&sums)[8], Shared to, int pitch) {
        asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [%8], " FIRST_EIGHT ", %9;"
                     : : EIGHT("f", sums), "r"(to), "r"(pitch / 4) : "memory");
    }
};

// Both matrices are signed.
struct ByteCores {
    typedef signed char Element;
    typedef int Sum;
    struct Left { unsigned words[2]; };
    struct Right { unsigned words[2]; };

    static DEVICE void load(Left& to, Shared from, int pitch) {
        asm volatile("wmma.load.a.sync.aligned.row.m16n16k16.shared.s8 {%0, %1}, [%2], %3;" : TWO("=r", to.words) : "r"(from), "r"(pitch) : "memory");
    }
    static DEVICE void load(Right& to, Shared from, int pitch) {
        asm volatile("wmma.load.b.sync.aligned.col.m16n16k16.shared.s8 {%0, %1}, [%2], %3;" : TWO("=r", to.words) : "r"(from), "r"(pitch) : "memory");
    }
    static DEVICE void multiply_add(const Left& a, const Right& b, int (&sums)[8]) {
        asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.s32.s8.s8.s32 " FIRST_EIGHT ", {%8, %9}, {%10, %11}, " FIRST_EIGHT ";"
                     : EIGHT("+r", sums) : TWO("r", a.words), TWO("r", b.words));
    }
    static DEVICE void store(const int (&sums)[8], Shared to, int pitch) {
        asm volatile("wmma.store.d.sync.aligned.row.m16n16k16.shared.s32 [%8], " FIRST_EIGHT ", %9;"
                     : : EIGHT("r", sums), "r"(to), "r"(pitch / 4) : "memory");
    }
};
