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
};

enum OutputType { FLOATS, HALVES, SIGNED_BYTES, BYTES };

extern "C" __global__ void convert_frame(const FrameArguments frame) {
    const int pixel = blockIdx.x * THREADS + threadIdx.x, pixels = frame.size[0] * frame.size[1];
    if (pixel >= pixels) return;
    const int place[2] = {pixel % frame.size[0], pixel / frame.size[0]};
    int near[2][2];
    float fractions[2], components[3];
    bool is_picture = true;
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
        is_picture &= place[axis] >= frame.placed_start[axis] && place[axis] < frame.placed_end[axis];
        float centre = frame.origin[axis] + (place[axis] - frame.placed_start[axis] + 0.5f) * frame.step[axis] - 0.5f;
        centre = clamp(centre, frame.first[axis], frame.last[axis]);
        near[axis][0] = centre;
        near[axis][1] = minimum(near[axis][0] + 1, frame.last[axis]);
        fractions[axis] = centre - near[axis][0];
    }
#pragma unroll
    for (int at = 0; at < 3; at++) {
        components[at] = 0;
#pragma unroll
        for (int tap = 0; tap < 4; tap++) {
            const Long x = near[0][tap % 2] >> frame.shifts[at][0], y = near[1][tap / 2] >> frame.shifts[at][1];
            const float weight = (tap % 2 ? fractions[0] : 1 - fractions[0]) * (tap / 2 ? fractions[1] : 1 - fractions[1]);
            if (is_picture) components[at] += weight * frame.starts[at][y * frame.strides[at] + x * frame.steps[at]];
        }
    }
#pragma unroll
    for (int channel = 0; channel < 3; channel++) {
        if (channel >= frame.channels) break;
        const float* colour = frame.colours[channel];
        const float level = colour[0] * components[0] + colour[1] * components[1] + colour[2] * components[2] + colour[3];
        const float value = (is_picture ? clamp(level, 0, 255) : frame.border) * colour[4] + colour[5];
        const int at = frame.channels_last ? pixel * frame.channels + channel : channel * pixels + pixel;
        if (frame.type == FLOATS) ((float*)frame.output)[at] = value;
        else if (frame.type == HALVES) ((Half*)frame.output)[at] = to_half(value);
        else frame.output[at] = (int)(frame.type == BYTES ? clamp(rintf(value), 0, 255) : clamp(rintf(value), -128, 127));
    }
}
