// The C++14 layer of edge-engine, over edge.h. It needs no exceptions and no RTTI, and allocates nothing of its own.
//
// Models, pools and sessions own their handles. They move, are never copied, and may be destroyed in any order.
// What can fail returns a Status or a Result. edge.h documents each call, and `handle()` reaches any that is not here.
#ifndef EDGE_HPP
#define EDGE_HPP

#include <edge.h>

#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <type_traits>
#include <utility>

#if defined(__clang__) || __cplusplus >= 201703L
#define EDGE_NODISCARD [[nodiscard]]
#else
#define EDGE_NODISCARD
#endif

namespace edge {

// Whether a call succeeded.
class EDGE_NODISCARD Status {
public:
    Status(EdgeStatus code) : code_(code), message_(code == EDGE_STATUS_OK ? "" : edge_last_error()) {}
    Status(EdgeStatus code, const char *message) : code_(code), message_(message) {}

    explicit operator bool() const { return code_ == EDGE_STATUS_OK; }
    EdgeStatus code() const { return code_; }
    // It lasts until this thread's next failing call.
    const char *message() const { return message_; }

    // After a failure, prints it and aborts.
    void expect() const {
        if (*this) return;
        std::fprintf(stderr, "error: %s\n", message_);
        std::abort();
    }

private:
    EdgeStatus code_;
    const char *message_;
};

// A value, or the failure that took its place.
template <class T> class EDGE_NODISCARD Result : public Status {
public:
    Result(Status status, T value = T()) : Status(status), value_(std::move(value)) {}

    // After a failure, prints it and aborts.
    const T &value() const & { return expect(), value_; }
    T &value() & { return expect(), value_; }
    T value() && { return expect(), std::move(value_); }
    const T *operator->() const { return &value(); }
    T *operator->() { return &value(); }

private:
    T value_;
};

// Elements that somebody else owns.
template <class T> class Span {
public:
    Span() = default;
    Span(T *data, size_t size) : data_(data), size_(size) {}
    template <size_t SIZE> Span(T (&array)[SIZE]) : Span(array, SIZE) {}
    template <class Range, class Element = std::remove_pointer_t<decltype(std::declval<Range &>().data())>,
              class = std::enable_if_t<std::is_convertible<Element (*)[], T (*)[]>::value>>
    Span(Range &&range) : Span(range.data(), range.size()) {}

    T *data() const { return data_; }
    size_t size() const { return size_; }
    bool empty() const { return size_ == 0; }
    T *begin() const { return data_; }
    T *end() const { return data_ + size_; }
    T &operator[](size_t index) const { return data_[index]; }

private:
    T *data_ = nullptr;
    size_t size_ = 0;
};

namespace detail {

template <class T> constexpr EdgeType type_of() {
    static_assert(std::is_arithmetic<T>::value && sizeof(T) <= 8, "a tensor holds numbers; view float16 as bytes");
    constexpr EdgeType signed_types[] = {EDGE_TYPE_INT8, EDGE_TYPE_INT16, EDGE_TYPE_INT32, EDGE_TYPE_INT64};
    constexpr EdgeType unsigned_types[] = {EDGE_TYPE_UINT8, EDGE_TYPE_UINT16, EDGE_TYPE_UINT32, EDGE_TYPE_UINT64};
    if (std::is_same<std::remove_cv_t<T>, bool>::value) return EDGE_TYPE_BOOL;
    if (std::is_floating_point<T>::value) return sizeof(T) == 4 ? EDGE_TYPE_FLOAT32 : EDGE_TYPE_FLOAT64;
    return (std::is_signed<T>::value ? signed_types : unsigned_types)[sizeof(T) == 8 ? 3 : sizeof(T) / 2];
}

template <class T, void (*FREE)(T *)> class Owner {
public:
    explicit Owner(T *handle = nullptr) : handle_(handle) {}
    T *handle() const { return handle_.get(); }

private:
    struct Free {
        void operator()(T *handle) const { FREE(handle); }
    };
    std::unique_ptr<T, Free> handle_;
};

// Calls `function` with the arguments, and then with a place for its result.
template <class Value, class Raw = Value, class Function, class... Arguments>
Result<Value> call(Function function, Arguments... arguments) {
    Raw raw{};
    const Status status = function(arguments..., &raw);
    return {status, Value(raw)};
}

}  // namespace detail

// A session's own memory, which lasts as long as the session. `Byte` is const for an output.
template <class Byte> class Tensor {
public:
    explicit Tensor(const EdgeTensor &raw = EdgeTensor()) : raw_(raw) {}

    EdgeType type() const { return raw_.element_type; }
    size_t rank() const { return raw_.rank; }
    // Zero past the last axis.
    size_t size(size_t axis) const { return axis < raw_.rank ? raw_.shape[axis] : 0; }
    Span<Byte> bytes() const { return {static_cast<Byte *>(raw_.data), raw_.bytes}; }

    // Fails if the elements are of another type.
    template <class T, class Element = std::conditional_t<std::is_const<Byte>::value, const T, T>>
    Result<Span<Element>> as() const {
        if (type() != detail::type_of<T>()) return Status(EDGE_STATUS_INVALID_ARGUMENT, "the tensor holds another type");
        return {EDGE_STATUS_OK, {static_cast<Element *>(raw_.data), raw_.bytes / sizeof(T)}};
    }

private:
    EdgeTensor raw_;
};

using Input = Tensor<uint8_t>;
using Output = Tensor<const uint8_t>;

struct Point {
    float x, y;
};

struct Box {
    float left, top, right, bottom;
};

// Leads from an input back to the whole frame.
struct Transform {
    float matrix[6];

    Point to_frame(Point at) const {
        return {matrix[0] * at.x + matrix[1] * at.y + matrix[2], matrix[3] * at.x + matrix[4] * at.y + matrix[5]};
    }

    // The smallest upright box that holds it.
    Box to_frame(Box box) const {
        const Point first = to_frame(Point{box.left, box.top});
        Box whole = {first.x, first.y, first.x, first.y};
        for (Point corner : {Point{box.right, box.top}, Point{box.left, box.bottom}, Point{box.right, box.bottom}}) {
            const Point at = to_frame(corner);
            whole = {at.x < whole.left ? at.x : whole.left, at.y < whole.top ? at.y : whole.top,
                     at.x > whole.right ? at.x : whole.right, at.y > whole.bottom ? at.y : whole.bottom};
        }
        return whole;
    }
};

// A box of the frame, turned clockwise about its centre. It may pass the frame's edge.
inline EdgeRegion region(Box box, float degrees = 0) {
    return {sizeof(EdgeRegion), box.left, box.top, box.right - box.left, box.bottom - box.top, degrees, {}};
}

struct Detection {
    size_t picture;
    // In the input's pixels.
    Box box;
    float score;
    size_t class_number;
    // The rest of its row.
    Span<const float> extra;
};

class Pool : public detail::Owner<EdgePool, edge_pool_free> {
public:
    using Owner::Owner;

    static Result<Pool> create(const EdgePoolOptions &options = EdgePoolOptions()) {
        return detail::call<Pool, EdgePool *>(edge_pool_new, &options);
    }
};

class Model : public detail::Owner<EdgeModel, edge_model_free> {
public:
    using Owner::Owner;

    static Result<Model> open(const char *path, uint32_t flags = 0) {
        return detail::call<Model, EdgeModel *>(edge_model_open, path, flags);
    }

    // Unless the flags have the weights copied, the bytes must outlive the model and its sessions.
    static Result<Model> from_bytes(Span<const uint8_t> bytes, uint32_t flags = 0) {
        return detail::call<Model, EdgeModel *>(edge_model_from_bytes, bytes.data(), bytes.size(), flags);
    }

    Result<size_t> find_input(const char *name) const { return detail::call<size_t>(edge_model_find_input, handle(), name); }
    Result<size_t> find_output(const char *name) const { return detail::call<size_t>(edge_model_find_output, handle(), name); }
    Result<EdgeTensorInfo> input_info(size_t input) const { return info(edge_model_input_info, input); }
    Result<EdgeTensorInfo> output_info(size_t output) const { return info(edge_model_output_info, output); }

    Result<EdgeMemoryNeed> memory_need(size_t threads) const {
        return detail::call<EdgeMemoryNeed>(edge_model_memory_need, handle(), threads);
    }

    // Each is null if the model has none, and lasts as long as the model.
    const char *input_name(size_t input) const { return edge_model_input_name(handle(), input); }
    const char *output_name(size_t output) const { return edge_model_output_name(handle(), output); }
    const char *label(size_t class_number) const { return edge_model_label(handle(), class_number); }
    const char *metadata(const char *key) const { return edge_model_metadata(handle(), key); }

private:
    Result<EdgeTensorInfo> info(decltype(edge_model_input_info) describe, size_t position) const {
        EdgeTensorInfo info{};
        info.size = sizeof info;
        const Status status = describe(handle(), position, &info);
        return {status, info};
    }
};

class Session : public detail::Owner<EdgeSession, edge_session_free> {
public:
    using Owner::Owner;

    // Without a pool, each run stays on its caller's thread.
    static Result<Session> create(const Model &model, const Pool &pool = Pool()) {
        return detail::call<Session, EdgeSession *>(edge_session_new, model.handle(), pool.handle());
    }

    Result<Input> input(size_t input) { return detail::call<Input, EdgeTensor>(edge_session_input, handle(), input); }

    Result<Output> output(size_t output) const {
        return detail::call<Output, EdgeTensor>(edge_session_output, handle(), output);
    }

    Status set_shape(size_t input, Span<const size_t> shape) {
        return edge_session_set_shape(handle(), input, shape.data(), shape.size());
    }

    Status set_shape(size_t input, std::initializer_list<size_t> shape) {
        return edge_session_set_shape(handle(), input, shape.begin(), shape.size());
    }

    Status set_batch(size_t batch) { return edge_session_set_batch(handle(), batch); }
    Status fit_shape(size_t input, const EdgeFrame &frame) { return edge_session_fit_shape(handle(), input, &frame); }

    Result<Transform> fill_from(size_t input, const EdgeFrame &frame, size_t picture = 0) {
        EdgeTransform back{};
        const Status status = edge_session_fill_from(handle(), input, picture, &frame, &back);
        return {status, {{back.scale[0], 0, back.offset[0], 0, back.scale[1], back.offset[1]}}};
    }

    Result<Transform> fill_from(size_t input, const EdgeFrame &frame, const EdgeRegion &region, size_t picture = 0) {
        Transform back{};
        const Status status = edge_session_fill_from_region(handle(), input, picture, &frame, &region, back.matrix);
        return {status, back};
    }

    Status run() { return edge_session_run(handle()); }
    Status submit() { return edge_session_submit(handle()); }
    // Whether the run has ended.
    Result<bool> wait(uint64_t microseconds = UINT64_MAX) { return detail::call<bool>(edge_session_wait, handle(), microseconds); }

    // Calls `visit` with each Detection of the last run. `model` is this session's.
    template <class Visit> Status each_detection(const Model &model, Visit visit) const {
        size_t position = 0;
        float min_score = 0;
        const Status marked = edge_model_detections(model.handle(), &position, &min_score);
        if (!marked) return marked;
        const Result<Output> table = output(position);
        if (!table) return table;
        const Result<Span<const float>> numbers = table->as<float>();
        if (!numbers) return numbers;
        const size_t rows = table->size(table->rank() - 2);
        const size_t columns = table->size(table->rank() - 1);
        if (table->rank() < 2 || columns < 5) return {EDGE_STATUS_INVALID_MODEL, "the output is not rows of detections"};
        for (size_t index = 0; index < numbers->size() / columns; index++) {
            const float *row = numbers->data() + index * columns;
            if (!(row[4] > min_score)) continue;
            const bool has_class = columns > 5 && row[5] >= 0 && row[5] < 1e9f;
            const Span<const float> extra = columns > 6 ? Span<const float>(row + 6, columns - 6) : Span<const float>();
            visit(Detection{index / rows, {row[0], row[1], row[2], row[3]}, row[4], has_class ? size_t(row[5]) : 0, extra});
        }
        return EDGE_STATUS_OK;
    }

    Status tie(size_t output, size_t input) { return edge_session_tie(handle(), output, input); }
    Status reset_state() { return edge_session_reset_state(handle()); }
    size_t state_length() const { return edge_session_state_length(handle()); }
    Status truncate_state(size_t length) { return edge_session_truncate_state(handle(), length); }
    Status set_seed(uint64_t seed) { return edge_session_set_seed(handle(), seed); }
    Status touch_memory() { return edge_session_touch_memory(handle()); }
    Status lock_memory() { return edge_session_lock_memory(handle()); }
};

}  // namespace edge

#undef EDGE_NODISCARD

#endif  // EDGE_HPP
