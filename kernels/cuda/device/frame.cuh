// Turns a camera frame into a model's input, as the CPU kernel does. A thread has one pixel.

struct FrameArguments {
    char* output;
    // For each of the three components: its first byte, and how it moves along a line and from line to line.
    const Byte* starts[3];
    unsigned steps[3], strides[3], shifts[3][2];
    // Each pair is for x and then y.
    int first[2], last[2], size[2], placed_start[2], placed_end[2];
    float origin[2], step[2], border;
    // For each channel: three weights, a bias, a scale and a shift.
    float colours[3][6];
    int channels, channels_last, type;
    float shear[2], radius[2];
    int pads;

    DEVICE float sample(int component, int x, int y) const {
        return starts[component][(Long)(y >> shifts[component][1]) * strides[component] + (x >> shifts[component][0]) * steps[component]];
    }
};

enum OutputType { FLOATS, HALVES, SIGNED_BYTES, BYTES };

// The border takes the share of the pixel that the frame does not cover.
DEVICE void store_pixel(const FrameArguments& frame, int pixel, const float (&components)[3], float cover) {
#pragma unroll
    for (int channel = 0; channel < 3; channel++) {
        if (channel >= frame.channels) break;
        const float* colour = frame.colours[channel];
        const float level = colour[0] * components[0] + colour[1] * components[1] + colour[2] * components[2] + colour[3];
        const float value = (clamp(level, 0, 255) * cover + frame.border * (1 - cover)) * colour[4] + colour[5];
        const int at = frame.channels_last ? pixel * frame.channels + channel : channel * frame.size[0] * frame.size[1] + pixel;
        if (frame.type == FLOATS) ((float*)frame.output)[at] = value;
        else if (frame.type == HALVES) ((Half*)frame.output)[at] = to_half(value);
        else frame.output[at] = (int)(frame.type == BYTES ? clamp(rintf(value), 0, 255) : clamp(rintf(value), -128, 127));
    }
}

// Whether a pixel shows the picture, and where in the frame its centre lies.
DEVICE bool find_centre(const FrameArguments& frame, int pixel, float (&centre)[2]) {
    const int place[2] = {pixel % frame.size[0] - frame.placed_start[0], pixel / frame.size[0] - frame.placed_start[1]};
    bool is_picture = true;
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
        is_picture &= place[axis] >= 0 && place[axis] < frame.placed_end[axis] - frame.placed_start[axis];
        centre[axis] = frame.origin[axis] + (place[axis] + 0.5f) * frame.step[axis] + (place[1 - axis] + 0.5f) * frame.shear[axis] - 0.5f;
    }
    return is_picture;
}

extern "C" __global__ void convert_frame(const FrameArguments frame) {
    const int pixel = blockIdx.x * THREADS + threadIdx.x;
    if (pixel >= frame.size[0] * frame.size[1]) return;
    int near[2][2];
    float centre[2], fractions[2], components[3];
    const bool is_picture = find_centre(frame, pixel, centre);
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
        const float within = clamp(centre[axis], frame.first[axis], frame.last[axis]);
        near[axis][0] = within;
        near[axis][1] = minimum(near[axis][0] + 1, frame.last[axis]);
        fractions[axis] = within - near[axis][0];
    }
#pragma unroll
    for (int at = 0; at < 3; at++) {
        components[at] = 0;
#pragma unroll
        for (int tap = 0; tap < 4; tap++) {
            const float weight = (tap % 2 ? fractions[0] : 1 - fractions[0]) * (tap / 2 ? fractions[1] : 1 - fractions[1]);
            if (is_picture) components[at] += weight * frame.sample(at, near[0][tap % 2], near[1][tap / 2]);
        }
    }
    store_pixel(frame, pixel, components, is_picture);
}

// The weights of a tent, from its centre outwards to one side.
DEVICE float half_tent(float nearest, float radius) {
    const float terms = fmaxf(ceilf(radius - nearest), 0);
    return terms * (1 - (nearest + 0.5f * (terms - 1)) / radius);
}

// Any affine map, under a tent of any width.
extern "C" __global__ void convert_region(const FrameArguments frame) {
    const int pixel = blockIdx.x * THREADS + threadIdx.x;
    if (pixel >= frame.size[0] * frame.size[1]) return;
    int start[2], end[2];
    float centre[2], slope[2], components[3] = {0, 0, 0}, inside = 0, total = 1;
    const bool is_picture = find_centre(frame, pixel, centre);
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
        const float radius = frame.radius[axis], fraction = centre[axis] - floorf(centre[axis]);
        start[axis] = clamp(centre[axis] - radius + 1, frame.first[axis], frame.last[axis] + 1);
        end[axis] = clamp(ceilf(centre[axis] + radius), frame.first[axis], frame.last[axis] + 1);
        slope[axis] = 1 / radius;
        total *= half_tent(fraction, radius) + half_tent(1 - fraction, radius);
    }
    for (int y = start[1]; is_picture && y < end[1]; y++) {
        for (int x = start[0]; x < end[0]; x++) {
            const float weight = fmaxf(1 - fabsf(x - centre[0]) * slope[0], 0) * fmaxf(1 - fabsf(y - centre[1]) * slope[1], 0);
            inside += weight;
#pragma unroll
            for (int at = 0; at < 3; at++) components[at] += weight * frame.sample(at, x, y);
        }
    }
#pragma unroll
    for (int at = 0; at < 3; at++) components[at] = inside > 0 ? components[at] / inside : 0;
    store_pixel(frame, pixel, components, inside > 0 ? (frame.pads ? inside / total : 1) : 0);
}
