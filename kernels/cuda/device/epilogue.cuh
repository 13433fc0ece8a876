// What turns a convolution's sums into results. Nothing here is contracted, so bytes come out as on the CPU.

enum Slot { INPUT, WEIGHTS, BIAS, PADDING, SCALES = PADDING, SLOPES, RESIDUAL };

// For RUN neighbouring output channels.
template <class P> struct Channels {
    static constexpr int RUN = P::RUN;
    // Rounding keeps the order of numbers, so halves may be clamped afterwards, two at a time.
    static constexpr bool FITS_PAIRS = ARCHITECTURE >= 80 && sizeof(typename P::Output) == 2;
    typedef Vector<typename P::Residual, RUN, P::RESIDUAL_ALIGNED> Addends;
    template <class T> using Constants = Vector<T, RUN, P::CHANNELS_ALIGNED>;
    const Arguments& arguments;
    const int first, count;
    Constants<float> scales, shifts, slopes, factors;
    Constants<unsigned> starts, zeros;

    template <class T> DEVICE Constants<T> constants(Slot slot, int row = 0) const {
        return Constants<T>::load(arguments.in<T>(slot) + row * P::OUTPUTS + first, count);
    }

    DEVICE Channels(const Arguments& arguments, Block block, unsigned column)
        : arguments(arguments), first(block.batch * EXTENT(N) + column), count(columns_in_run<P>(arguments, column)) {
        if (P::HAS_SLOPES) slopes = constants<float>(SLOPES);
        if (P::IS_INTEGER) scales = constants<float>(SCALES);
        if (P::IS_INTEGER && P::HAS_SHIFTS) shifts = constants<float>(SCALES, 1);
        if (P::HAS_FACTORS) factors = constants<float>(SCALES, 2);
        if (P::IS_INTEGER) starts = constants<unsigned>(BIAS);
        if (P::ASYMMETRIC) zeros = constants<unsigned>(BIAS, 2);
        if (P::FLIPS) {
            const auto weight_sums = constants<unsigned>(BIAS, 1);
#pragma unroll
            for (int x = 0; x < RUN; x++) starts.at[x] += 128 * weight_sums.at[x];
        }
        if (!P::IS_INTEGER && P::HAS_SHIFTS) {
            const auto bias = constants<typename P::Input>(BIAS);
#pragma unroll
            for (int x = 0; x < RUN; x++) shifts.at[x] = to_float(bias.at[x]);
        }
    }

    DEVICE Addends addends(unsigned pixel) const {
        return P::HAS_RESIDUAL ? Addends::load(arguments.in<typename P::Residual>(RESIDUAL) + first + P::pixel1(arguments, pixel), count) : Addends{};
    }

    DEVICE float scaled(int, float sum, int) const { return sum; }
    DEVICE float scaled(int x, int sum, int row_sum) const {
        return __fmul_rn((int)(sum + (P::BEGINS_WITH_BIAS ? 0 : starts.at[x]) - (P::ASYMMETRIC ? row_sum * zeros.at[x] : 0)), scales.at[x]);
    }

    DEVICE float result(int x, float value, const Addends& addends) const {
        if (P::HAS_SHIFTS) value = __fadd_rn(value, shifts.at[x]);
        if (P::ROUNDS) value = __fmul_rn(fminf(fmaxf(rintf(value), P::rounding_low()), P::rounding_high()), P::rounding_scale());
        float addend = centred(addends, x, P::RESIDUAL_ZERO);
        if (P::IS_INTEGER) addend = __fmul_rn(addend, P::residual_scale());
        if (P::HAS_RESIDUAL && !P::RESIDUAL_LAST) value = __fadd_rn(value, addend);
        if (P::HAS_SLOPES) value = value < 0 ? __fmul_rn(value, slopes.at[x]) : value;
        value = P::activate(value);
        if (P::HAS_RESIDUAL && P::RESIDUAL_LAST) value = __fadd_rn(value, addend);
        if (P::HAS_FACTORS) value = __fmul_rn(value, factors.at[x]);
        return FITS_PAIRS ? value : P::fit(value);
    }

    template <int ALIGNED, class Sum> DEVICE auto finished(const Sum (&sums)[RUN], int row_sum, const Addends& addends) const {
        float results[RUN];
#pragma unroll
        for (int x = 0; x < RUN; x++) results[x] = result(x, scaled(x, sums[x], row_sum), addends);
        Vector<typename P::Output, RUN, ALIGNED> run;
        narrow(run, results, P::OUTPUT_ZERO);
#pragma unroll
        for (int x = 0; x < (FITS_PAIRS ? RUN : 0); x += 2) run.words[x / 2] = clamp_halves(run.words[x / 2], P::LOWEST_PAIR, P::HIGHEST_PAIR);
        return run;
    }

    template <class Sum> DEVICE void store(unsigned pixel, const Sum (&sums)[RUN], int row_sum, const Addends& addends) const {
        finished<P::OUTPUT_ALIGNED>(sums, row_sum, addends).store(arguments.out<typename P::Output>() + first + P::pixel0(arguments, pixel), count);
    }
};
