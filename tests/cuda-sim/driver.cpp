// The functions of a stand-in libcuda. All but one exist in CUDA 10.2, so in every JetPack, and it has no others.
// CUDA_SIM_MEMORY limits its memory, CUDA_SIM_FAIL makes every launch fail, and CUDA_SIM_INIT is cuInit's error.
// With CUDA_SIM_DISCRETE, it says that it has memory of its own.

#include <chrono>
#include <cstring>
#include <deque>
#include <mutex>
#include <set>

#include "sim.h"

using Instance = std::vector<Launch>;

// CUDA_KERNEL_NODE_PARAMS.
struct Kernel {
    Function* function;
    unsigned grid[3], block[3], shared_bytes;
    char** arguments;
    void* extra;

    bool is_valid() const {
        // A thread may take 256 registers, and a block on a Nano or a TX2 has 32,768.
        const unsigned most_threads = ARCHITECTURE < 70 ? 128 : 256;
        const bool is_flat = grid[1] * grid[2] * block[1] * block[2] == 1 && shared_bytes == 0 && !extra;
        return is_flat && grid[0] > 0 && grid[0] < 1u << 31 && block[0] > 0 && block[0] % 32 == 0 && block[0] <= most_threads;
    }
    Launch launch() const { return {function, grid[0], block[0], {*arguments, *arguments + function->argument_bytes}}; }
};

struct Node {
    Launch launch;
    std::vector<Node*> earlier;
    bool is_appended = false;

    void append_to(Instance& order) {
        if (is_appended) return;
        is_appended = true;
        for (Node* node : earlier) node->append_to(order);
        order.push_back(launch);
    }
};

using Graph = std::deque<Node>;

static std::mutex mutex;
static std::set<Stream*> streams;
static thread_local int pushed_contexts;
static bool has_failed;

static void note(const char* event) {
    FILE* log = getenv("CUDA_SIM_LOG") ? fopen(getenv("CUDA_SIM_LOG"), "a") : nullptr;
    if (!log) return;
    fprintf(log, "%s\n", event);
    fclose(log);
}

static void protect_for(Stream* running) {
    bool any_is_busy = false;
    for (Stream* stream : streams) any_is_busy |= !stream->pending.empty();
    protect(running, any_is_busy);
}

// Every call that needs a context goes through here.
template <class Work> static Result call(Work work) {
    std::lock_guard<std::mutex> lock(mutex);
    if (pushed_contexts == 0) return INVALID_CONTEXT;
    Result result = work();
    protect_for(nullptr);
    return result;
}

static Result finish(Stream* stream) {
    if (!stream) return SUCCESS;
    protect_for(stream);
    has_failed |= !stream->pending.empty() && getenv("CUDA_SIM_FAIL");
    for (const Launch& launch : stream->pending) {
        if (launch.event) *launch.event = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
        else if (launch.copy.to) memcpy(launch.copy.to, launch.copy.from, launch.copy.bytes);
        else if (!has_failed) has_failed = !execute(launch);
    }
    *stream = {};
    return has_failed ? LAUNCH_FAILED : SUCCESS;
}

template <class T> static Result give(T* target, T value) {
    *target = value;
    return SUCCESS;
}

template <class T> static Result destroy(T* object) {
    return call([&] { delete object; return SUCCESS; });
}

extern "C" {

Result cuInit(unsigned flags) {
    const char* refusal = getenv("CUDA_SIM_INIT");
    return refusal ? (Result)atoi(refusal) : flags == 0 ? SUCCESS : INVALID_VALUE;
}
Result cuDriverGetVersion(int* version) { return give(version, VERSION); }
Result cuDeviceGet(int* device, int ordinal) { return ordinal == 0 ? give(device, 0) : INVALID_VALUE; }
Result cuDevicePrimaryCtxRetain(void** context, int) { return give<void*>(context, &mutex); }

Result cuDeviceGetAttribute(int* value, int attribute, int) {
    switch (attribute) {
        case 16: return give(value, MULTIPROCESSORS);
        case 18: return give<int>(value, !getenv("CUDA_SIM_DISCRETE"));
        case 75: return give(value, ARCHITECTURE / 10);
        case 76: return give(value, ARCHITECTURE % 10);
        case 88: return give<int>(value, CONCURRENT_ACCESS);
        default: return INVALID_VALUE;
    }
}

Result cuCtxPushCurrent_v2(void* context) { return context == &mutex ? give(&pushed_contexts, pushed_contexts + 1) : INVALID_CONTEXT; }
Result cuCtxPopCurrent_v2(void** context) { return pushed_contexts-- > 0 ? give<void*>(context, &mutex) : INVALID_CONTEXT; }

Result cuModuleLoadData(Module** module, const char* image) { return call([&] { return load_module(module, image); }); }
Result cuModuleUnload(Module* module) { return call([&] { unload_module(module); return SUCCESS; }); }
Result cuModuleGetFunction(Function** function, Module* module, const char* name) {
    return call([&] { return find_function(function, module, name); });
}

Result cuMemAlloc_v2(uint64_t* address, size_t bytes) {
    return call([&] { note("allocate"); return allocate(address, bytes, Kind::Device, false); });
}
Result cuMemAllocManaged(uint64_t* address, size_t bytes, unsigned flags) {
    return call([&] { note("manage"); return allocate(address, bytes, Kind::Managed, flags == 1); });
}
Result cuMemHostAlloc(uint64_t* address, size_t bytes, unsigned) {
    return call([&] { note("pin"); return allocate(address, bytes, Kind::Pinned, false); });
}
Result cuMemHostGetDevicePointer_v2(uint64_t* device, uint64_t host, unsigned) { return give(device, host); }
Result cuMemFree_v2(uint64_t address) { return call([&] { return release(address, false); }); }
Result cuMemFreeHost(uint64_t address) { return call([&] { return release(address, true); }); }
Result cuMemcpyHtoD_v2(uint64_t address, const void* source, size_t bytes) {
    return call([&] { note("copy"); return upload(address, source, bytes); });
}

Result cuMemcpyHtoDAsync_v2(uint64_t address, const void* source, size_t bytes, Stream* stream) {
    return call([&] {
        note("copy");
        stream->pending.push_back({nullptr, 0, 0, {}, nullptr, {(void*)address, source, bytes}});
        return SUCCESS;
    });
}

Result cuStreamCreate(Stream** stream, unsigned) { return call([&] { return give(stream, *streams.insert(new Stream).first); }); }
Result cuStreamDestroy_v2(Stream* stream) {
    call([&] { finish(stream); streams.erase(stream); return attach(0, stream); });
    return destroy(stream);
}
Result cuStreamAttachMemAsync(Stream* stream, uint64_t address, size_t bytes, unsigned flags) {
    return call([&] { return stream && address && bytes == 0 && flags == 4 ? attach(address, stream) : INVALID_VALUE; });
}
Result cuStreamSynchronize(Stream* stream) { return call([&] { return finish(stream); }); }

// Work takes as long as a few looks at it.
Result cuStreamQuery(Stream* stream) {
    return call([&] { return !stream->pending.empty() && ++stream->queries < 3 ? NOT_READY : finish(stream); });
}
Result cuStreamWaitEvent(Stream*, void* event, unsigned) {
    return call([&] { note("event"); return event ? SUCCESS : INVALID_VALUE; });
}

Result cuEventCreate(double** event, unsigned) { return call([&] { note("allocate"); return give(event, new double(-1)); }); }
Result cuEventDestroy_v2(double* event) { return destroy(event); }
Result cuEventRecord(double* event, Stream* stream) {
    return call([&] { stream->pending.push_back({nullptr, 0, 0, {}, event}); return give(event, -1.0); });
}
Result cuEventElapsedTime(float* milliseconds, double* start, double* end) {
    return call([&] { return *start < 0 || *end < 0 ? NOT_READY : give<float>(milliseconds, *end - *start); });
}

Result cuLaunchKernel(Function* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads, unsigned threads_y,
                      unsigned threads_z, unsigned shared_bytes, Stream* stream, char** arguments, void* extra) {
    return call([&] {
        const Kernel kernel = {function, {blocks, blocks_y, blocks_z}, {threads, threads_y, threads_z}, shared_bytes, arguments, extra};
        if (!stream || !kernel.is_valid()) return INVALID_VALUE;
        note("kernel");
        stream->pending.push_back(kernel.launch());
        return SUCCESS;
    });
}

Result cuGraphCreate(Graph** graph, unsigned) { return call([&] { return give(graph, new Graph); }); }
Result cuGraphAddKernelNode(Node** node, Graph* graph, Node** earlier, size_t count, const Kernel* kernel) {
    return call([&] {
        if (!kernel->is_valid() || std::set<Node*>(earlier, earlier + count).size() < count) return INVALID_VALUE;
        graph->push_back({kernel->launch(), {earlier, earlier + count}});
        return give(node, &graph->back());
    });
}
#if VERSION >= 12030
Result cuGraphAddDependencies_v2(Graph*, Node** from, Node** to, const unsigned char* kind, size_t count) {
    return call([&] {
        if (count != 1 || ARCHITECTURE < 90 || kind[0] != 1 || kind[2] != 1) return INVALID_VALUE;
        (*to)->earlier.push_back(*from);
        (*to)->launch.starts_early = true;
        return SUCCESS;
    });
}
#endif
Result cuGraphInstantiate(Instance** instance, Graph* graph, void*, char*, size_t) {
    return call([&] {
        note("allocate");
        *instance = new Instance;
        // The last node and what it needs come first, so that a missing edge shows.
        for (auto node = graph->rbegin(); node != graph->rend(); node++) node->append_to(**instance);
        return SUCCESS;
    });
}
Result cuGraphDestroy(Graph* graph) { return destroy(graph); }
Result cuGraphExecDestroy(Instance* instance) { return destroy(instance); }
Result cuGraphLaunch(Instance* instance, Stream* stream) {
    return call([&] {
        note("graph");
        stream->pending.insert(stream->pending.end(), instance->begin(), instance->end());
        return SUCCESS;
    });
}
}
