// What CUDA C++ has built in. It includes no library, so that a module compiles quickly.

#include "block.h"

#define __device__
#define __global__
#define __launch_bounds__(...)
// Blocks run one after another. Only the kernels in stored files declare shared memory so.
#define __shared__ static

struct Index { unsigned x; };
struct Halves { _Float16 low, high; };

extern "C" {
Index threadIdx, blockIdx;
RunningBlock* running;

float fabsf(float), rintf(float), floorf(float), ceilf(float), sqrtf(float), expf(float), expm1f(float),
    logf(float), log1pf(float), tanhf(float), erff(float), erfcf(float), sinf(float), cosf(float),
    tanf(float), asinf(float), acosf(float), atanf(float), sinhf(float), coshf(float), asinhf(float),
    acoshf(float), atanhf(float);
float fmaf(float, float, float), fmaxf(float, float), fminf(float, float), fmodf(float, float), powf(float, float),
    copysignf(float, float);
}

#define BUILTIN static inline __attribute__((always_inline))

BUILTIN void __syncthreads() { running->barrier(); }

template <class To, class From> BUILTIN To with_bits(From value) {
    union { From from; To to; } both = {value};
    return both.to;
}

BUILTIN float __uint_as_float(unsigned bits) { return with_bits<float>(bits); }
BUILTIN unsigned __float_as_uint(float value) { return with_bits<unsigned>(value); }

// The module is built without contraction.
BUILTIN float __fadd_rn(float a, float b) { return a + b; }
BUILTIN float __fmul_rn(float a, float b) { return a * b; }
BUILTIN float __fdiv_rn(float a, float b) { return a / b; }

// These saturate. NaN becomes zero in 32 bits, and the lowest value in 64.
BUILTIN int __float2int_rz(float x) { return x != x ? 0 : x >= 2147483648.0f ? 0x7fffffff : x <= -2147483648.0f ? 1 << 31 : (int)x; }
BUILTIN long long __float2ll_rz(float x) { return x >= 9223372036854775808.0f ? ~0ull >> 1 : x > -9223372036854775808.0f ? (long long)x : 1ull << 63; }

BUILTIN unsigned __byte_perm(unsigned low, unsigned high, unsigned choices) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int place = 0; place < 4; place++) result |= (bytes >> 8 * (choices >> 4 * place & 7) & 255) << 8 * place;
    return result;
}

BUILTIN void atomicMax(int* place, int value) { *place = value > *place ? value : *place; }
BUILTIN int atomicCAS(int* place, int expected, int value) { return __sync_val_compare_and_swap(place, expected, value); }
