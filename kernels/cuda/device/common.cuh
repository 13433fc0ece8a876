// What all kernels share. A kernel is a template, whose argument `P` has the step's sizes and types as constants.

typedef long long Long;
typedef unsigned char Byte;
struct Flag { Byte byte; };

constexpr int THREADS = 128;

// `step` is zero until a kernel meets an index that is out of range, or finds more than its capacity.
struct Fault { Long index; int size; int step; };

struct Arguments {
    char* output;
    const char* inputs[7];
    Fault* fault;
    // Counted from one.
    int step;
    // A long kernel is launched in parts.
    unsigned first_block;
    char* workspace;
    Long* counts;
    // The CPU's copy of those that kernels find.
    Long* found_counts;
    const char* later_inputs[9];

    DEVICE unsigned block() const { return first_block + blockIdx.x; }
    DEVICE unsigned thread() const { return block() * THREADS + threadIdx.x; }
    template <class T> DEVICE const T* in(int slot) const { return (const T*)(slot < 7 ? inputs[slot] : later_inputs[slot - 7]); }
    DEVICE const char*& input(int slot) { return slot < 7 ? inputs[slot] : later_inputs[slot - 7]; }
    DEVICE int count(int number) const { return load_settled((const int*)(counts + number)); }
    template <class T> DEVICE T* out() const { return (T*)output; }

    // Past the capacity it is a fault, and later steps get nothing.
    DEVICE void set_count(int number, unsigned found, int capacity) const {
        if (found > capacity) report(found, capacity);
        counts[number] = found_counts[number] = found > capacity ? 0 : found;
    }

    DEVICE void report(Long index, int size) const {
        if (atomicCAS(&fault->step, 0, step) == 0) {
            fault->index = index;
            fault->size = size;
        }
    }
};

// An extent is the size of an axis, or a number that follows from some. `P` gives each as a type, so that a kernel can
// have its value only through `extent`, and can ask beforehand only what holds for every run.
template <unsigned MOST_, unsigned FACTOR, int... COUNTS> struct Extent {
    static constexpr unsigned MOST = MOST_;
    static DEVICE constexpr bool is_multiple_of(unsigned step) { return FACTOR % step == 0; }
};

template <unsigned MOST, unsigned FACTOR> DEVICE unsigned extent(const Arguments&, Extent<MOST, FACTOR>) { return FACTOR; }
template <unsigned MOST, unsigned FACTOR, int FIRST, int... OTHERS> DEVICE unsigned extent(const Arguments& arguments, Extent<MOST, FACTOR, FIRST, OTHERS...>) {
    return arguments.count(FIRST) * extent(arguments, Extent<MOST, FACTOR, OTHERS...>());
}
#define EXTENT(name) extent(arguments, typename P::name())

DEVICE constexpr int least(int a, int b) { return a < b ? a : b; }
DEVICE constexpr int greatest(int a, int b) { return a > b ? a : b; }
DEVICE constexpr unsigned divide_up(unsigned size, unsigned step) { return (size + step - 1) / step; }

template <bool IS_FIRST> struct Choice {};
template <bool IS_FIRST, class First, class Second> struct Either { typedef First Type; };
template <class First, class Second> struct Either<false, First, Second> { typedef Second Type; };

#define INFINITE __uint_as_float(0x7f800000)

template <class T> DEVICE float to_float(T value) { return (float)value; }
DEVICE float to_float(Flag flag) { return flag.byte != 0; }

template <class T> DEVICE Long to_integer(T value) { return (Long)value; }
DEVICE Long to_integer(float value) { return value == value ? __float2ll_rz(value) : 0; }
DEVICE Long to_integer(Half value) { return to_integer(to_float(value)); }
DEVICE Long to_integer(Flag flag) { return flag.byte != 0; }

// Narrow integers wrap.
template <class T> DEVICE T convert(Long value) { return (T)value; }
template <> DEVICE Half convert<Half>(Long value) { return to_half((float)value); }
template <> DEVICE Flag convert<Flag>(Long value) { return Flag{value != 0}; }
// Floats saturate.
template <class T> DEVICE T convert(float value) {
    if (sizeof(T) == 8) return (T)to_integer(value);
    const int whole = __float2int_rz(value);
    if (sizeof(T) == 4) return (T)whole;
    const int levels = sizeof(T) == 1 ? 256 : 65536;
    const int low = (T)-1 < 0 ? -levels / 2 : 0;
    return (T)(whole < low ? low : whole >= low + levels ? low + levels - 1 : whole);
}
template <> DEVICE float convert<float>(float value) { return value; }
template <> DEVICE Half convert<Half>(float value) { return to_half(value); }
template <> DEVICE Flag convert<Flag>(float value) { return Flag{value != 0}; }

// NaN survives.
DEVICE float clamp(float x, float low, float high) { return at_most(at_least(x, low), high); }

template <class T> DEVICE T saturate(float value) { return convert<T>(value); }
template <> DEVICE Half saturate<Half>(float value) { return to_half(clamp(value, -65504, 65504)); }

template <class T> DEVICE void assign(T& to, T from) { to = from; }
DEVICE void assign(Half& to, float from) { to = saturate<Half>(from); }
DEVICE void assign(float& to, Half from) { to = to_float(from); }

DEVICE float exchange(float value, int mask) { return __uint_as_float(exchange(__float_as_uint(value), mask)); }

DEVICE Long exchange(Long value, int mask) {
    unsigned low = exchange((unsigned)value, mask), high = exchange((unsigned)(value >> 32), mask);
    return (Long)((unsigned long long)high << 32 | low);
}

template <class T> DEVICE T maximum(T a, T b) { return b > a || b != b ? b : a; }
template <class T> DEVICE T minimum(T a, T b) { return b < a || b != b ? b : a; }
DEVICE float decay(float exponent) { return power_of_two(exponent * 1.44269504f); }
DEVICE float logistic(float x) { return reciprocal(1 + decay(-x)); }

// Within 2.6e-5, for results that are rounded to halves. The polynomial is a minimax fit of the normal distribution's logit.
DEVICE float short_gelu(float x) {
    const float square = fminf(x * x, 36);
    return x * reciprocal(1 + power_of_two(x * ((0.00101426966f * square - 0.106775767f) * square - 2.30112129f)));
}

DEVICE float modulo(float a, float b) {
    float rest = fmodf(a, b);
    return rest == 0 ? copysignf(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// Integers wrap, and dividing one by zero gives zero.
DEVICE Long wrapped(unsigned long long value) { return (Long)value; }
DEVICE Long quotient(Long a, Long b) { return b == 0 ? 0 : b == -1 ? wrapped(0ull - a) : a / b; }
DEVICE Long rest_of(Long a, Long b) { return b == 0 || b == -1 ? 0 : a % b; }

DEVICE Long modulo(Long a, Long b) {
    Long rest = rest_of(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

DEVICE Long power(Long a, Long b) {
    if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;
    unsigned long long result = 1, base = a;
    for (; b > 0; b >>= 1, base *= base) result *= b & 1 ? base : 1;
    return wrapped(result);
}

template <class P> DEVICE void each(const Arguments& arguments) {
    if (arguments.thread() < EXTENT(ELEMENTS)) P::apply(arguments, arguments.thread());
}
