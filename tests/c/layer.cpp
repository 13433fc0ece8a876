// Checks edge.hpp: layer CLASSIFIER.edge ANY-SIZE.edge
#include <cassert>
#include <cmath>
#include <cstring>
#include <edge.hpp>
#include <vector>

static_assert(!std::is_copy_constructible<edge::Session>::value && std::is_move_assignable<edge::Session>::value, "");
static_assert(std::is_same<decltype(edge::Output().as<float>().value().data()), const float *>::value, "");

// The model and the pool end first.
static edge::Session session_of(const char *path) {
    return edge::Session::create(edge::Model::open(path).value(), edge::Pool::create().value()).value();
}

static void failures_tell_their_cause(const char *path) {
    const edge::Result<edge::Model> missing = edge::Model::open("no such file");
    assert(!missing && missing.code() == EDGE_STATUS_IO && std::strstr(missing.message(), "no such file"));
    assert(!edge::Session().run() && !edge::Session::create(edge::Model()));
    const edge::Model model = edge::Model::open(path).value();
    assert(model.find_input("x").value() == 0 && !model.find_output("x") && !model.input_info(1));
    assert(std::strcmp(model.label(1), "bright") == 0 && !model.label(2));
    edge::Session session = session_of(path);
    assert(!session.output(0) && !session.input(0)->as<int32_t>());
    const edge::Status none = session.each_detection(model, [](const edge::Detection &) { assert(false); });
    assert(!none && std::strstr(none.message(), "--detections"));
}

static void spans_reach_the_sessions_memory(const char *path) {
    edge::Session first = session_of(path);
    const edge::Span<float> pixels = first.input(0)->as<float>().value();
    edge::Session session = std::move(first);
    assert(!first.handle() && pixels.size() == 3 * 8 * 8);
    for (float &pixel : pixels) pixel = 0.75f;
    assert(session.submit() && session.wait().value());
    const edge::Output scores = session.output(0).value();
    assert(scores.rank() == 2 && scores.size(1) == 2 && std::fabs(scores.as<float>().value()[1] - 0.75f) < 1e-6f);
}

static void regions_lead_back(const char *path) {
    const std::vector<uint8_t> white(16 * 16, 255);
    EdgeFrame frame{};
    frame.format = EDGE_FORMAT_GREY;
    frame.width = frame.height = 16;
    frame.planes[0] = {white.data(), white.size(), 16};
    edge::Session session = session_of(path);
    const edge::Transform back = session.fill_from(0, frame, edge::region({-4, 4, 4, 12}, 90)).value();
    const edge::Point corner = back.to_frame(edge::Point{0, 0});
    assert(std::fabs(corner.x - 4) < 1e-5f && std::fabs(corner.y - 4) < 1e-5f);
    const edge::Span<float> pixels = session.input(0)->as<float>().value();
    assert(std::fabs(pixels[0] - 1) < 1e-5f && std::fabs(pixels[63] - 114 / 255.f) < 1e-5f);

    EdgeRegion moved = {sizeof moved, 0, 0, 8, 8, 0, {1, 0, -3, 0, 1, -5}};
    assert(session.fill_from(0, frame, moved)->to_frame(edge::Box{0, 0, 8, 8}).bottom == 13);
    moved.size = 8;
    assert(std::strstr(session.fill_from(0, frame, moved).message(), "sizeof(EdgeRegion)"));
}

static void shapes_come_from_any_range(const char *path) {
    const EdgeTensorInfo info = edge::Model::open(path)->input_info(0).value();
    edge::Session session = session_of(path);
    assert(session.set_shape(0, std::vector<size_t>(info.largest_shape, info.largest_shape + info.rank)));
    assert(session.input(0)->size(3) == info.largest_shape[3] && !session.set_shape(0, {1, 2}));
}

int main(int, char **argv) {
    failures_tell_their_cause(argv[1]);
    spans_reach_the_sessions_memory(argv[1]);
    regions_lead_back(argv[1]);
    shapes_come_from_any_range(argv[2]);
}
