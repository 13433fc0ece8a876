/* Runs three test models many times on two threads, with other sizes, growing state and errors among the runs.
 * Fails if anything allocates or the resident memory grows. Also checks the errors for null pointers and wrong sizes.
 *
 *   soak DETECTOR.edge ANY-SIZE.edge DECODER.edge RUNS
 */
#include <assert.h>
#include <edge.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static atomic_long allocations;

/* These take the place of glibc's own, for the whole process. */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
void *malloc(size_t size) { allocations++; return __libc_malloc(size); }
void *calloc(size_t count, size_t size) { allocations++; return __libc_calloc(count, size); }
void *realloc(void *block, size_t size) { allocations++; return __libc_realloc(block, size); }
void *memalign(size_t alignment, size_t size) { allocations++; return __libc_memalign(alignment, size); }
void *aligned_alloc(size_t alignment, size_t size) { return memalign(alignment, size); }
int posix_memalign(void **block, size_t alignment, size_t size) { return !(*block = memalign(alignment, size)); }

/* From smaps_rollup, because the counters in statm lag. */
static long resident_kibibytes(void) {
    char text[512] = {0};
    int file = open("/proc/self/smaps_rollup", O_RDONLY);
    assert(read(file, text, sizeof text - 1) > 0);
    close(file);
    return atol(strstr(text, "Rss:") + 4);
}

static void refused(EdgeStatus status, EdgeStatus expected, const char *text) {
    if (status != expected || !strstr(edge_last_error(), text)) {
        fprintf(stderr, "expected status %d with \"%s\", got %d: %s\n", expected, text, status, edge_last_error());
        exit(1);
    }
}

static void count_message(int level, const char *message, void *count) {
    *(int *)count += level == 2 && strstr(message, "multiple of 64") != NULL;
}

static void check_opening(const char *path) {
    EdgeModel *model = (EdgeModel *)path;
    refused(edge_model_open(NULL, 0, &model), EDGE_STATUS_INVALID_ARGUMENT, "path is null");
    assert(model == NULL);
    refused(edge_model_open(path, 0, NULL), EDGE_STATUS_INVALID_ARGUMENT, "model is null");
    refused(edge_model_open(path, 64, &model), EDGE_STATUS_INVALID_ARGUMENT, "flags");
    refused(edge_model_open("no such file", 0, &model), EDGE_STATUS_IO, "no such file");
    refused(edge_model_from_bytes("\211EDGE\r\n\032", 8, 0, &model), EDGE_STATUS_INVALID_MODEL, "cut short");
    refused(edge_session_run(NULL), EDGE_STATUS_INVALID_ARGUMENT, "session is null");
    edge_model_free(NULL), edge_pool_free(NULL), edge_session_free(NULL);

    size_t repacked = 1;
    assert(edge_model_check(path, EDGE_OPEN_CHECK_WEIGHTS, &repacked) == EDGE_STATUS_OK && repacked == 0);

    static _Alignas(64) char bytes[1 << 20];
    int messages = 0, file = open(path, O_RDONLY);
    size_t size = (size_t)read(file, bytes + 1, sizeof bytes - 1);
    close(file);
    edge_set_log_callback(count_message, &messages);
    assert(edge_model_from_bytes(bytes + 1, size, 0, &model) == EDGE_STATUS_OK && messages == 1);
    edge_set_log_callback(NULL, NULL);

    size_t position = 9;
    EdgeMemoryNeed need;
    assert(edge_model_memory_need(model, 2, &need) == EDGE_STATUS_OK && need.weights_copied_bytes > 0);
    assert(strcmp(edge_model_input_name(model, 0), "images") == 0 && edge_model_output_name(model, 1) == NULL);
    assert(edge_model_find_output(model, "detections", &position) == EDGE_STATUS_OK && position == 0);
    refused(edge_model_find_input(model, "image", &position), EDGE_STATUS_INVALID_ARGUMENT, "\"images\"");
    assert(strcmp(edge_model_metadata(model, "finds"), "bright squares") == 0 && !edge_model_metadata(model, "other"));
    edge_model_free(model);
}

enum { SIDE = 128 };

/* A dark frame, one with a bright square, and a bright one that has more candidates than their capacity. */
static void run_once(EdgeSession *session, long number) {
    static uint8_t pixels[SIDE * SIDE];
    int kind = number % 3;
    memset(pixels, kind == 2 ? 255 : 0, sizeof pixels);
    for (int y = 32; kind == 1 && y < 48; y++) memset(pixels + y * SIDE + 64, 255, 16);
    EdgeFrame frame = {.format = EDGE_FORMAT_GREY, .width = SIDE, .height = SIDE, .planes = {{pixels, sizeof pixels, SIDE}}};
    EdgeTensor rows;
    assert(edge_session_fill_from(session, 0, 0, &frame, NULL) == EDGE_STATUS_OK);
    if (kind == 2) {
        refused(edge_session_run(session), EDGE_STATUS_RUN, "capacity");
        refused(edge_session_output(session, 0, &rows), EDGE_STATUS_INVALID_ARGUMENT, "before a run has succeeded");
        refused(edge_session_set_input(session, 0, pixels, 5), EDGE_STATUS_INVALID_ARGUMENT, "not 5");
        refused(edge_session_input(session, 1, &rows), EDGE_STATUS_INVALID_ARGUMENT, "no input 1");
        refused(edge_session_input(session, 0, NULL), EDGE_STATUS_INVALID_ARGUMENT, "tensor is null");
        refused(edge_session_set_batch(session, 2), EDGE_STATUS_INVALID_ARGUMENT, "not 2");
        refused(edge_session_tie(session, 0, 0), EDGE_STATUS_INVALID_ARGUMENT, "cannot feed");
        frame.planes[0].bytes--;
        refused(edge_session_fill_from(session, 0, 0, &frame, NULL), EDGE_STATUS_INVALID_ARGUMENT, "plane 0");
        return;
    }
    assert(edge_session_run(session) == EDGE_STATUS_OK && edge_session_output(session, 0, &rows) == EDGE_STATUS_OK);
    assert(rows.shape[0] == (size_t)kind && (kind == 0 || ((float *)rows.data)[0] == 32));
}

static void check_ranges(const char *path) {
    EdgeModel *model;
    EdgeTensorInfo info = {.size = sizeof info};
    assert(edge_model_open(path, 0, &model) == EDGE_STATUS_OK && edge_model_input_info(model, 0, &info) == EDGE_STATUS_OK);
    assert(info.element_type == EDGE_TYPE_FLOAT32 && info.rank == 4 && info.shape[3] == 8 && info.largest_shape[3] == 512);
    assert(edge_model_output_info(model, 0, &info) == EDGE_STATUS_OK && info.largest_shape[3] == 128 && !info.counted_axes);
    refused(edge_model_output_info(model, 2, &info), EDGE_STATUS_INVALID_ARGUMENT, "none is number 2");
    info.size = 0;
    refused(edge_model_input_info(model, 0, &info), EDGE_STATUS_INVALID_ARGUMENT, "size");
    edge_model_free(model);
}

/* The model takes multiples of four. Each size gives the same result whenever it comes round again. */
static void run_at_another_size(EdgeSession *session, long number) {
    enum { HEIGHTS = 7, WIDTHS = 9 };
    static uint8_t pixels[SIDE * SIDE];
    static float first_results[HEIGHTS][WIDTHS];
    size_t shape[] = {1, 3, 8 + 4 * (number % HEIGHTS), 7 + 4 * (number % WIDTHS)};
    if (shape[3] < 8) {
        refused(edge_session_set_shape(session, 0, shape, 4), EDGE_STATUS_INVALID_ARGUMENT, "8..512");
        refused(edge_session_set_shape(session, 0, NULL, 4), EDGE_STATUS_INVALID_ARGUMENT, "shape is null");
    } else if (shape[3] < 12) {
        shape[3]--;
        assert(edge_session_set_shape(session, 0, shape, 4) == EDGE_STATUS_OK);
        refused(edge_session_run(session), EDGE_STATUS_INVALID_ARGUMENT, "free2=10");
    }
    size_t width = 8 + 4 * (number % WIDTHS);
    memset(pixels, 200, sizeof pixels);
    EdgeFrame frame = {.format = EDGE_FORMAT_GREY, .width = width, .height = shape[2], .planes = {{pixels, sizeof pixels, SIDE}}};
    EdgeTensor means;
    assert(edge_session_fit_shape(session, 0, &frame) == EDGE_STATUS_OK && edge_session_set_seed(session, 1) == EDGE_STATUS_OK);
    assert(edge_session_fill_from(session, 0, 0, &frame, NULL) == EDGE_STATUS_OK && edge_session_run(session) == EDGE_STATUS_OK);
    assert(edge_session_output(session, 0, &means) == EDGE_STATUS_OK && means.shape[3] == width / 4);
    float last = ((float *)means.data)[width / 4 - 1];
    float *first = &first_results[number % HEIGHTS][number % WIDTHS];
    if (number < HEIGHTS * WIDTHS) *first = last;
    assert(last != 0 && last == *first);
}

static void check_states(const char *path) {
    EdgeModel *model;
    EdgeTensorInfo info = {.size = sizeof info};
    assert(edge_model_open(path, 0, &model) == EDGE_STATUS_OK && edge_model_state_info(model, 1, &info) == EDGE_STATUS_OK);
    assert(info.largest_shape[2] == 300 && !strcmp(edge_model_state_name(model, 1), "past.value") && !edge_model_state_name(model, 2));
    edge_model_free(model);
}

/* One more token each time, until the cache is full and is cut back. */
static void decode_once(EdgeSession *session) {
    static float keys[300 * 16];
    size_t length = edge_session_state_length(session);
    size_t written;
    if (length == 300) {
        refused(edge_session_run(session), EDGE_STATUS_INVALID_ARGUMENT, "the state is full");
        refused(edge_session_read_state(session, 0, keys, 4, &written), EDGE_STATUS_INVALID_ARGUMENT, "not 4");
        assert(edge_session_truncate_state(session, length = 10) == EDGE_STATUS_OK);
    }
    assert(edge_session_run(session) == EDGE_STATUS_OK);
    assert(edge_session_read_state(session, 0, keys, sizeof keys, &written) == EDGE_STATUS_OK && written == (length + 1) * 64);
}

static EdgeSession *new_session(const char *path, EdgePool *pool) {
    EdgeModel *model;
    EdgeSession *session;
    assert(edge_model_open(path, 0, &model) == EDGE_STATUS_OK && edge_session_new(model, pool, &session) == EDGE_STATUS_OK);
    assert(edge_session_touch_memory(session) == EDGE_STATUS_OK);
    edge_model_free(model);
    return session;
}

int main(int argc, char **argv) {
    assert(argc == 5);
    check_opening(argv[1]);
    check_ranges(argv[2]);
    check_states(argv[3]);

    EdgePool *pool;
    EdgePoolOptions options = {.threads = 2};
    assert(edge_pool_new(&options, &pool) == EDGE_STATUS_OK);
    EdgeSession *session = new_session(argv[1], pool);
    EdgeSession *ranged = new_session(argv[2], pool);
    EdgeSession *decoder = new_session(argv[3], pool);
    edge_pool_free(pool);

    /* The first runs bring in pages of code and of the threads' stacks. */
    long runs = atol(argv[4]), at_init = allocations, resident = 0;
    for (long number = 0; number < runs; number++) {
        run_once(session, number);
        run_at_another_size(ranged, number);
        decode_once(decoder);
        if (number == runs / 10 || number == 0) resident = resident_kibibytes();
    }
    long after_init = allocations - at_init, growth = resident_kibibytes() - resident;
    printf("%ld runs: %ld allocations at init, %ld after; RSS grew by %ld KiB\n", runs, at_init, after_init, growth);
    edge_session_free(session), edge_session_free(ranged), edge_session_free(decoder);
    return at_init == 0 || after_init != 0 || growth > 0;
}
