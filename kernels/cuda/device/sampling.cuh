// Kernels that read or write at positions that come from data. A thread has one element.

// Adds to `offset` what one index chooses on an axis. False, with a fault, if it is out of range.
DEVICE bool choose(const Arguments& arguments, Long index, int size, int stride, int& offset) {
    const Long position = index < 0 ? index + size : index;
    if (position < 0 || position >= size) {
        arguments.report(index, size);
        return false;
    }
    offset += (int)position * stride;
    return true;
}

enum Interpolation { LINEAR, NEAREST, CUBIC };
enum Border { ZEROS, EDGE, REFLECTION };

// The pixels of one axis that a normalised coordinate draws on. One outside the image has weight zero.
template <class P> struct Taps {
    static constexpr int COUNT = P::INTERPOLATION == NEAREST ? 1 : P::INTERPOLATION == LINEAR ? 2 : 4;
    int pixels[COUNT];
    float weights[COUNT];

    DEVICE Taps(float coordinate, float size) {
        const float low = P::ALIGN_CORNERS ? 0 : -0.5f, high = size - 1 - low, span = high - low;
        auto bring_inside = [=](float at) {
            if (P::BORDER == REFLECTION) return span == 0 ? 0 : high - fabsf(fmodf(fabsf(at - low), 2 * span) - span);
            return P::BORDER == EDGE ? clamp(at, 0, size - 1) : at;
        };
        const float position = P::ALIGN_CORNERS ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
#pragma unroll
        for (int tap = 0; tap < COUNT; tap++) {
            const float at = COUNT == 1 ? rintf(bring_inside(position)) : floorf(position) + (tap + 1 - COUNT / 2);
            const float d = fabsf(at - position), pixel = bring_inside(at);
            const float cubic = d <= 1 ? (1.25f * d - 2.25f) * d * d + 1 : -0.75f * (((d - 5) * d + 8) * d - 4);
            const bool is_inside = pixel >= 0 && pixel < size;
            pixels[tap] = is_inside ? (int)pixel : 0;
            weights[tap] = !is_inside ? 0 : COUNT == 1 ? 1 : COUNT == 2 ? 1 - d : cubic;
        }
    }
};

template <int AXES> struct Axes {};

template <class P> DEVICE float sample(const Arguments&, const float* image, const float*, Axes<0>) { return *image; }

// The grid has the innermost axis first.
template <class P, int LEFT> DEVICE float sample(const Arguments& arguments, const float* image, const float* point, Axes<LEFT>) {
    constexpr int AXIS = LEFT - 1;
    const Taps<P> taps(point[AXIS * P::COORDINATE_STRIDE], P::size(arguments, AXIS));
    float sum = 0;
#pragma unroll
    for (int tap = 0; tap < Taps<P>::COUNT; tap++) {
        if (taps.weights[tap] != 0) sum += taps.weights[tap] * sample<P>(arguments, image + taps.pixels[tap] * P::stride(AXIS), point, Axes<AXIS>());
    }
    return sum;
}

template <class P> DEVICE void grid_sample(const Arguments& arguments) {
    const unsigned at = arguments.thread();
    if (at >= EXTENT(ELEMENTS)) return;
    const float *image = arguments.in<float>(0) + P::at2(arguments, at), *point = arguments.in<float>(1) + P::at1(arguments, at);
    arguments.out<float>()[P::at0(arguments, at)] = sample<P>(arguments, image, point, Axes<P::AXES>());
}

// The samples of one bin on one axis. A wild region costs no more than those that lie on the image.
template <class P> struct Bin {
    float start, step, count, first, end, size;

    DEVICE Bin(float low, float high, int bin, int bins, int pixels) : size(pixels) {
        const float length = (high - low) * P::scale(), width = (P::HALF_PIXEL ? length : fmaxf(length, 1)) / bins;
        count = P::SAMPLES > 0 ? P::SAMPLES : fmaxf(ceilf(width), 0);
        start = low * P::scale() - (P::HALF_PIXEL ? 0.5f : 0) + bin * width;
        step = width / count;
        first = P::SAMPLES > 0 ? 0 : fmaxf(floorf((-2 - start) / step), 0);
        end = P::SAMPLES > 0 ? count : fminf(count - first, 2 * size + 8);
    }

    // False if the sample lies off the image.
    DEVICE bool locate(int sample, int& low, int& high, float& fraction) const {
        const float position = start + (first + sample + 0.5f) * step;
        if (!(position >= -1 && position <= size)) return false;
        low = clamp(position, 0, size - 1);
        high = minimum(low + 1, (int)size - 1);
        fraction = high > low ? fmaxf(position, 0) - low : 0;
        return true;
    }
};

template <class P> DEVICE void roi_align(const Arguments& arguments) {
    const unsigned at = arguments.thread();
    if (at >= EXTENT(ELEMENTS)) return;
    const int x = at / EXTENT(CHANNELS) % EXTENT(OUT_X), y = at / EXTENT(CHANNELS) / EXTENT(OUT_X) % EXTENT(OUT_Y), region = at / EXTENT(CHANNELS) / EXTENT(OUT_X) / EXTENT(OUT_Y);
    const Long batch = arguments.in<Long>(2)[region * P::BATCHES_STRIDE];
    if (batch < 0 || batch >= EXTENT(BATCH)) return arguments.report(batch, EXTENT(BATCH));
    const float* image = arguments.in<float>(0) + batch * P::BATCH_STRIDE + at % EXTENT(CHANNELS);
    auto corner = [&](int field) { return arguments.in<float>(1)[region * P::REGION_STRIDE + field * P::FIELD_STRIDE]; };
    const Bin<P> down(corner(1), corner(3), y, EXTENT(OUT_Y), EXTENT(IN_Y)), across(corner(0), corner(2), x, EXTENT(OUT_X), EXTENT(IN_X));
    float sum = 0, most = -INFINITE, inside = 0, u, v;
    int ys[2], xs[2];
    for (int row = 0; row < down.end; row++) {
        for (int column = 0; column < across.end && down.locate(row, ys[0], ys[1], u); column++) {
            if (!across.locate(column, xs[0], xs[1], v)) continue;
            inside++;
#pragma unroll
            for (int tap = 0; tap < 4; tap++) {
                const float weight = (tap / 2 ? u : 1 - u) * (tap % 2 ? v : 1 - v);
                const float value = weight * image[ys[tap / 2] * P::STRIDE_Y + xs[tap % 2] * P::STRIDE_X];
                sum += value;
                most = fmaxf(most, value);
            }
        }
    }
    const float samples = down.count * across.count;
    most = inside > 0 && inside == samples ? most : fmaxf(most, 0);
    arguments.out<float>()[P::at0(arguments, at)] = P::MAXIMUM ? most : inside > 0 ? sum / samples : 0;
}
