// Runs a detector on raw NV12 frames from standard input, and then a classifier on each of its boxes:
//
//   ffmpeg -i clip.mp4 -f rawvideo -pix_fmt nv12 - | two_stages detector.edge classifier.edge 1920 1080
#include <algorithm>
#include <edge.hpp>
#include <vector>

static void check(edge::Status status) {
    if (status) return;
    std::fprintf(stderr, "error: %s\n", status.message());
    std::exit(1);
}

template <class T> static T take(edge::Result<T> result) {
    check(result);
    return std::move(result).value();
}

static void print_class(const edge::Model &model, size_t number) {
    const char *label = model.label(number);
    label ? std::printf("%s", label) : std::printf("class %zu", number);
}

int main(int argc, char **argv) {
    if (argc != 5 || std::atoi(argv[3]) <= 0 || std::atoi(argv[4]) <= 0) {
        std::fprintf(stderr, "usage: two_stages DETECTOR.edge CLASSIFIER.edge WIDTH HEIGHT\n");
        return 2;
    }
    const size_t width = size_t(std::atoi(argv[3]));
    const size_t height = size_t(std::atoi(argv[4]));
    const size_t chroma_stride = width + width % 2;
    const size_t chroma_bytes = chroma_stride * ((height + 1) / 2);
    std::vector<uint8_t> pixels(width * height + chroma_bytes);
    EdgeFrame frame{};
    frame.format = EDGE_FORMAT_NV12;
    frame.width = width;
    frame.height = height;
    frame.planes[0] = {pixels.data(), width * height, width};
    frame.planes[1] = {pixels.data() + width * height, chroma_bytes, chroma_stride};

    const edge::Pool pool = take(edge::Pool::create());
    const edge::Model finder = take(edge::Model::open(argv[1]));
    const edge::Model namer = take(edge::Model::open(argv[2]));
    edge::Session detector = take(edge::Session::create(finder, pool));
    edge::Session classifier = take(edge::Session::create(namer, pool));

    for (long number = 0; std::fread(pixels.data(), pixels.size(), 1, stdin) == 1; number++) {
        const edge::Transform back = take(detector.fill_from(0, frame));
        check(detector.run());
        check(detector.each_detection(finder, [&](const edge::Detection &found) {
            const edge::Box box = back.to_frame(found.box);
            if (box.right - box.left < 1 || box.bottom - box.top < 1) return;
            check(classifier.fill_from(0, frame, edge::region(box)));
            check(classifier.run());
            const edge::Span<const float> scores = take(take(classifier.output(0)).as<float>());
            std::printf("frame %ld: ", number);
            print_class(finder, found.class_number);
            std::printf(" at (%.0f, %.0f) to (%.0f, %.0f) is ", box.left, box.top, box.right, box.bottom);
            print_class(namer, size_t(std::max_element(scores.begin(), scores.end()) - scores.begin()));
            std::printf("\n");
        }));
    }
}
