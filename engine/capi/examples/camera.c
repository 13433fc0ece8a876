/* Prints the detections in raw frames from standard input:
 *
 *   ffmpeg -i clip.mp4 -f rawvideo -pix_fmt nv12 - | camera detector.edge 1920 1080 nv12
 *   v4l2-ctl --stream-mmap --stream-to=- | camera detector.edge 640 480 yuyv
 *
 * Compile the model with --detections, unless it is an export of Ultralytics', or its first output is just the rows
 * of what it found.
 */
#include <edge.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void fail(const char *message) {
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void check(EdgeStatus status) {
    if (status != EDGE_STATUS_OK) fail(edge_last_error());
}

static void print_message(int level, const char *message, void *context) {
    (void)level, (void)context;
    fprintf(stderr, "note: %s\n", message);
}

static void print_detections(long number, const EdgeModel *model, const EdgeSession *session, const EdgeTransform *back) {
    size_t output = 0;
    float min_score = 0;
    bool is_marked = edge_model_detections(model, &output, &min_score) == EDGE_STATUS_OK;
    EdgeTensor rows;
    check(edge_session_output(session, output, &rows));
    size_t columns = rows.rank < 2 ? 0 : rows.shape[rows.rank - 1];
    if (rows.element_type != EDGE_TYPE_FLOAT32 || columns < 5 || (rows.rank != 2 && !is_marked)) {
        fail("the first output is not rows of detections\nhelp: compile the model with --detections yolo or rows");
    }
    const float *first = (const float *)rows.data, *end = first + rows.shape[rows.rank - 2] * columns;
    size_t found = 0;
    for (const float *row = first; row < end; row += columns) found += row[4] > min_score;
    printf("frame %ld: %zu found\n", number, found);
    for (const float *row = first; row < end; row += columns) {
        if (!(row[4] > min_score)) continue;
        float box[4];
        for (int side = 0; side < 4; side++) box[side] = row[side] * back->scale[side % 2] + back->offset[side % 2];
        const char *label = columns > 5 ? edge_model_label(model, (size_t)row[5]) : NULL;
        printf("  %.2f%s%s at (%.0f, %.0f) to (%.0f, %.0f)\n", row[4], label ? " " : "", label ? label : "", box[0], box[1],
               box[2], box[3]);
    }
    fflush(stdout);
}

int main(int argc, char **argv) {
    if (argc != 5 || atoi(argv[2]) <= 0 || atoi(argv[3]) <= 0 || (strcmp(argv[4], "nv12") && strcmp(argv[4], "yuyv"))) {
        fprintf(stderr, "usage: camera MODEL.edge WIDTH HEIGHT nv12|yuyv\n");
        return 2;
    }
    EdgeFrame frame;
    memset(&frame, 0, sizeof frame);
    frame.width = (size_t)atoi(argv[2]);
    frame.height = (size_t)atoi(argv[3]);
    size_t pairs = (frame.width + 1) / 2;
    if (strcmp(argv[4], "nv12") == 0) {
        frame.format = EDGE_FORMAT_NV12;
        frame.planes[0].stride = frame.width;
        frame.planes[1].stride = 2 * pairs;
        frame.planes[1].bytes = 2 * pairs * ((frame.height + 1) / 2);
    } else {
        frame.format = EDGE_FORMAT_YUYV;
        frame.planes[0].stride = 4 * pairs;
    }
    frame.planes[0].bytes = frame.planes[0].stride * frame.height;
    size_t frame_bytes = frame.planes[0].bytes + frame.planes[1].bytes;
    uint8_t *pixels = (uint8_t *)malloc(frame_bytes);
    if (!pixels) fail("cannot allocate a frame");
    frame.planes[0].data = pixels;
    frame.planes[1].data = pixels + frame.planes[0].bytes;

    EdgeModel *model;
    EdgePool *pool;
    EdgeSession *session;
    edge_set_log_callback(print_message, NULL);
    check(edge_model_open(argv[1], 0, &model));
    check(edge_pool_new(NULL, &pool));
    check(edge_session_new(model, pool, &session));
    check(edge_session_touch_memory(session));

    size_t got;
    for (long number = 0; (got = fread(pixels, 1, frame_bytes, stdin)) == frame_bytes; number++) {
        EdgeTransform back;
        check(edge_session_fill_from(session, 0, 0, &frame, &back));
        EdgeStatus status = edge_session_run(session);
        if (status == EDGE_STATUS_RUN) { /* One cluttered frame is no reason to stop. */
            fprintf(stderr, "frame %ld: %s\n", number, edge_last_error());
            continue;
        }
        check(status);
        print_detections(number, model, session, &back);
    }

    edge_session_free(session);
    edge_pool_free(pool);
    edge_model_free(model);
    free(pixels);
    if (got > 0) fail("the input ended within a frame: check the size and the format");
    return 0;
}
