/* Prints the detections in the frames of any GStreamer pipeline, which it reads where they lie:
 *
 *   gstreamer detector.edge "v4l2src device=/dev/video0"
 *
 * Compile the model with --detections, unless it is an export of Ultralytics'.
 */
#include <edge.h>
#include <gst/app/gstappsink.h>
#include <gst/video/video.h>
#include <stdio.h>
#include <stdlib.h>

static const struct {
    GstVideoFormat theirs;
    uint32_t ours;
} FORMATS[] = {
    {GST_VIDEO_FORMAT_NV12, EDGE_FORMAT_NV12},  {GST_VIDEO_FORMAT_NV21, EDGE_FORMAT_NV21},
    {GST_VIDEO_FORMAT_NV16, EDGE_FORMAT_NV16},  {GST_VIDEO_FORMAT_I420, EDGE_FORMAT_I420},
    {GST_VIDEO_FORMAT_YUY2, EDGE_FORMAT_YUYV},  {GST_VIDEO_FORMAT_UYVY, EDGE_FORMAT_UYVY},
    {GST_VIDEO_FORMAT_RGB, EDGE_FORMAT_RGB},    {GST_VIDEO_FORMAT_BGR, EDGE_FORMAT_BGR},
    {GST_VIDEO_FORMAT_RGBA, EDGE_FORMAT_RGBA},  {GST_VIDEO_FORMAT_RGBx, EDGE_FORMAT_RGBA},
    {GST_VIDEO_FORMAT_BGRA, EDGE_FORMAT_BGRX},  {GST_VIDEO_FORMAT_BGRx, EDGE_FORMAT_BGRX},
    {GST_VIDEO_FORMAT_GRAY8, EDGE_FORMAT_GREY}, {GST_VIDEO_FORMAT_GRAY16_LE, EDGE_FORMAT_GREY16},
};

static void fail(const char *message) {
    fprintf(stderr, "error: %s\n", message);
    exit(1);
}

static void check(EdgeStatus status) {
    if (status != EDGE_STATUS_OK) fail(edge_last_error());
}

/* Unless the sink says that it reads strides, sources copy each padded frame into a packed one. */
static GstPadProbeReturn accept_strides(GstPad *pad, GstPadProbeInfo *info, gpointer unused) {
    (void)pad, (void)unused;
    GstQuery *query = GST_PAD_PROBE_INFO_QUERY(info);
    if (GST_QUERY_TYPE(query) != GST_QUERY_ALLOCATION) return GST_PAD_PROBE_OK;
    gst_query_add_allocation_meta(query, GST_VIDEO_META_API_TYPE, NULL);
    return GST_PAD_PROBE_HANDLED;
}

static GstAppSink *start(const char *source, GstElement **pipeline) {
    GError *error = NULL;
    char *description = g_strdup_printf("%s ! appsink name=frames max-buffers=1 sync=false", source);
    *pipeline = gst_parse_launch(description, &error);
    g_free(description);
    if (error) fail(error->message);
    GstElement *sink = gst_bin_get_by_name(GST_BIN(*pipeline), "frames");
    GstCaps *caps = gst_caps_new_empty();
    for (size_t at = 0; at < G_N_ELEMENTS(FORMATS); at++) {
        const char *name = gst_video_format_to_string(FORMATS[at].theirs);
        gst_caps_append_structure(caps, gst_structure_new("video/x-raw", "format", G_TYPE_STRING, name, NULL));
    }
    gst_app_sink_set_caps(GST_APP_SINK(sink), caps);
    gst_caps_unref(caps);
    GstPad *pad = gst_element_get_static_pad(sink, "sink");
    gst_pad_add_probe(pad, GST_PAD_PROBE_TYPE_QUERY_DOWNSTREAM, accept_strides, NULL, NULL);
    gst_object_unref(pad);
    /* A camera does not wait, so its oldest frame gives way. A file loses none. */
    gst_app_sink_set_drop(GST_APP_SINK(sink), gst_element_set_state(*pipeline, GST_STATE_PAUSED) == GST_STATE_CHANGE_NO_PREROLL);
    gst_element_set_state(*pipeline, GST_STATE_PLAYING);
    return GST_APP_SINK(sink);
}

/* Null at the end of the stream. */
static GstSample *next_sample(GstElement *pipeline, GstAppSink *sink) {
    for (;;) {
        GstSample *sample = gst_app_sink_try_pull_sample(sink, 100 * GST_MSECOND);
        GstMessage *message = gst_bus_pop_filtered(GST_ELEMENT_BUS(pipeline), GST_MESSAGE_ERROR);
        if (message) {
            GError *error;
            char *detail;
            gst_message_parse_error(message, &error, &detail);
            fail(g_strdup_printf("%s\n%s", error->message, detail ? detail : ""));
        }
        if (sample || gst_app_sink_is_eos(sink)) return sample;
    }
}

static EdgeFrame describe(const GstVideoFrame *video) {
    const GstVideoColorimetry *colours = &video->info.colorimetry;
    bool is_full = colours->range == GST_VIDEO_COLOR_RANGE_0_255;
    EdgeFrame frame = {.width = (size_t)GST_VIDEO_FRAME_WIDTH(video), .height = (size_t)GST_VIDEO_FRAME_HEIGHT(video)};
    if (colours->matrix == GST_VIDEO_COLOR_MATRIX_BT2020) fail("BT.2020 is not read: add videoconvert ! video/x-raw,format=RGB");
    if (colours->matrix == GST_VIDEO_COLOR_MATRIX_BT709) {
        frame.color_space = is_full ? EDGE_COLOR_BT709_FULL : EDGE_COLOR_BT709;
    } else {
        frame.color_space = is_full ? EDGE_COLOR_BT601_FULL : EDGE_COLOR_BT601;
    }
    for (size_t at = 0; at < G_N_ELEMENTS(FORMATS); at++) {
        if (FORMATS[at].theirs == GST_VIDEO_FRAME_FORMAT(video)) frame.format = FORMATS[at].ours;
    }
    for (unsigned plane = 0; plane < GST_VIDEO_FRAME_N_PLANES(video); plane++) {
        /* With strides of its own, a frame maps each plane apart. */
        const GstMapInfo *map = &video->map[video->meta ? plane : 0];
        const uint8_t *data = GST_VIDEO_FRAME_PLANE_DATA(video, plane);
        size_t stride = (size_t)GST_VIDEO_FRAME_PLANE_STRIDE(video, plane);
        frame.planes[plane] = (EdgePlane){data, (size_t)(map->data + map->size - data), stride};
    }
    return frame;
}

static void print_rows(const EdgeModel *model, const EdgeTensor *table, float min_score, const EdgeTransform *back) {
    size_t columns = table->shape[table->rank - 1];
    for (size_t index = 0; index < table->shape[table->rank - 2]; index++) {
        const float *row = (const float *)table->data + index * columns;
        if (!(row[4] > min_score)) continue;
        const char *label = columns > 5 ? edge_model_label(model, (size_t)row[5]) : NULL;
        printf("  %.2f%s%s at (%.0f, %.0f) to (%.0f, %.0f)\n", row[4], label ? " " : "", label ? label : "",
               row[0] * back->scale[0] + back->offset[0], row[1] * back->scale[1] + back->offset[1],
               row[2] * back->scale[0] + back->offset[0], row[3] * back->scale[1] + back->offset[1]);
    }
    fflush(stdout);
}

int main(int argc, char **argv) {
    gst_init(&argc, &argv);
    if (argc != 3) {
        fprintf(stderr, "usage: gstreamer MODEL.edge PIPELINE\n");
        return 2;
    }
    EdgeModel *model;
    EdgePool *pool;
    EdgeSession *session;
    size_t output;
    float min_score;
    check(edge_model_open(argv[1], 0, &model));
    check(edge_model_detections(model, &output, &min_score));
    check(edge_pool_new(NULL, &pool));
    check(edge_session_new(model, pool, &session));
    check(edge_session_touch_memory(session));

    GstElement *pipeline;
    GstAppSink *sink = start(argv[2], &pipeline);
    GstSample *sample;
    for (long number = 0; (sample = next_sample(pipeline, sink)); number++) {
        GstVideoInfo info;
        GstVideoFrame video;
        if (!gst_video_info_from_caps(&info, gst_sample_get_caps(sample)) ||
            !gst_video_frame_map(&video, &info, gst_sample_get_buffer(sample), GST_MAP_READ)) {
            fail("cannot map a frame");
        }
        EdgeFrame frame = describe(&video);
        EdgeTransform back;
        check(edge_session_fill_from(session, 0, 0, &frame, &back));
        /* The camera has its buffer back before the run. */
        gst_video_frame_unmap(&video);
        gst_sample_unref(sample);

        printf("frame %ld: %zux%zu, stride %zu\n", number, frame.width, frame.height, frame.planes[0].stride);
        EdgeStatus status = edge_session_run(session);
        if (status == EDGE_STATUS_RUN) { /* One cluttered frame is no reason to stop. */
            fprintf(stderr, "frame %ld: %s\n", number, edge_last_error());
            continue;
        }
        check(status);
        EdgeTensor table;
        check(edge_session_output(session, output, &table));
        print_rows(model, &table, min_score, &back);
    }

    gst_element_set_state(pipeline, GST_STATE_NULL);
    gst_object_unref(sink);
    gst_object_unref(pipeline);
    edge_session_free(session);
    edge_pool_free(pool);
    edge_model_free(model);
    return 0;
}
