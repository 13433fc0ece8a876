// All that is written in PTX. NVRTC brings no headers, and each instruction here exists in PTX 6.5.

#define DEVICE __device__ __forceinline__

struct Half { unsigned short bits; };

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

// Two halves in each word. From sm_53 on.
DEVICE unsigned multiply_add_halves(unsigned a, unsigned b, unsigned sums) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(sums) : "r"(a), "r"(b));
    return sums;
}

// Four signed bytes in each word. From sm_61 on.
DEVICE int dot_bytes(unsigned a, unsigned b, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

// The value of the lane whose number differs by `mask`. The whole warp calls it.
DEVICE unsigned exchange(unsigned value, int mask) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(value) : "r"(mask));
    return value;
}

// A warp's tensor cores, on matrices of 16 x 16 in shared memory. From sm_72 on. The left matrix lies by rows and the
// right one by columns. Each of those starts on a multiple of its fragment's size; strides count elements.

#define IN_SHARED(address, instruction) "{ .reg .u64 at; cvta.to.shared.u64 at, " address "; " instruction " }"
#define FIRST_EIGHT "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define EIGHT(kind, words) \
    kind(words[0]), kind(words[1]), kind(words[2]), kind(words[3]), kind(words[4]), kind(words[5]), kind(words[6]), kind(words[7])

struct HalfCores {
    typedef Half Element;
    typedef float Sum;
    struct Left { unsigned words[8]; };
    struct Right { unsigned words[8]; };

    static DEVICE void load(Left& to, const Half* from, int stride) {
        asm volatile(IN_SHARED("%8", "wmma.load.a.sync.aligned.row.m16n16k16.shared.f16 " FIRST_EIGHT ", [at], %9;")
                     : EIGHT("=r", to.words) : "l"(from), "r"(stride) : "memory");
    }
    static DEVICE void load(Right& to, const Half* from, int stride) {
        asm volatile(IN_SHARED("%8", "wmma.load.b.sync.aligned.col.m16n16k16.shared.f16 " FIRST_EIGHT ", [at], %9;")
                     : EIGHT("=r", to.words) : "l"(from), "r"(stride) : "memory");
    }
    static DEVICE void multiply_add(const Left& a, const Right& b, float (&sums)[8]) {
        asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 " FIRST_EIGHT ", {%8, %9, %10, %11, %12, %13, %14, %15}, "
                     "{%16, %17, %18, %19, %20, %21, %22, %23}, " FIRST_EIGHT ";"
                     : EIGHT("+f", sums) : EIGHT("r", a.words), EIGHT("r", b.words));
    }
    static DEVICE void store(const float (&sums)[8], float* to, int stride) {
        asm volatile(IN_SHARED("%8", "wmma.store.d.sync.aligned.row.m16n16k16.shared.f32 [at], " FIRST_EIGHT ", %9;")
                     : : EIGHT("f", sums), "l"(to), "r"(stride) : "memory");
    }
};

struct ByteCores {
    typedef signed char Element;
    typedef int Sum;
    struct Left { unsigned words[2]; };
    struct Right { unsigned words[2]; };

    static DEVICE void load(Left& to, const signed char* from, int stride) {
        asm volatile(IN_SHARED("%2", "wmma.load.a.sync.aligned.row.m16n16k16.shared.s8 {%0, %1}, [at], %3;")
                     : "=r"(to.words[0]), "=r"(to.words[1]) : "l"(from), "r"(stride) : "memory");
    }
    static DEVICE void load(Right& to, const signed char* from, int stride) {
        asm volatile(IN_SHARED("%2", "wmma.load.b.sync.aligned.col.m16n16k16.shared.s8 {%0, %1}, [at], %3;")
                     : "=r"(to.words[0]), "=r"(to.words[1]) : "l"(from), "r"(stride) : "memory");
    }
    static DEVICE void multiply_add(const Left& a, const Right& b, int (&sums)[8]) {
        asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.s32.s8.s8.s32 " FIRST_EIGHT ", {%8, %9}, {%10, %11}, " FIRST_EIGHT ";"
                     : EIGHT("+r", sums) : "r"(a.words[0]), "r"(a.words[1]), "r"(b.words[0]), "r"(b.words[1]));
    }
    static DEVICE void store(const int (&sums)[8], int* to, int stride) {
        asm volatile(IN_SHARED("%8", "wmma.store.d.sync.aligned.row.m16n16k16.shared.s32 [at], " FIRST_EIGHT ", %9;")
                     : : EIGHT("r", sums), "l"(to), "r"(stride) : "memory");
    }
};
