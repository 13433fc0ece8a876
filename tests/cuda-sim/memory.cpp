// Allocations that end at a guard page, and that fault on whoever may not touch them at the moment.

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "sim.h"

struct Allocation {
    char* mapping;
    size_t pages_bytes, bytes;
    Kind kind;
    bool is_global;
    Stream* stream;
};

static std::map<uint64_t, Allocation> allocations;
static size_t allocated;
static bool gpu_is_running;
static const size_t PAGE = sysconf(_SC_PAGESIZE);

static void explain_fault(int, siginfo_t*, void*) {
    fputs(gpu_is_running ? "cuda-sim: a kernel touched memory that it may not\n" : "cuda-sim: the CPU faulted\n", stderr);
    signal(SIGSEGV, SIG_DFL);
}

Result allocate(uint64_t* address, size_t bytes, Kind kind, bool is_global) {
    const char* limit = getenv("CUDA_SIM_MEMORY");
    if (bytes == 0) return INVALID_VALUE;
    if (allocated + bytes > (limit ? strtoull(limit, nullptr, 10) : 4ull << 30)) return OUT_OF_MEMORY;
    struct sigaction action = {};
    action.sa_sigaction = explain_fault;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &action, nullptr);

    // The real driver aligns to 256. Our code may count on 64, which leaves less slack before the guard.
    const size_t aligned = (bytes + 63) / 64 * 64, pages_bytes = (aligned + PAGE - 1) / PAGE * PAGE;
    char* mapping = (char*)mmap(nullptr, pages_bytes + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return OUT_OF_MEMORY;
    mprotect(mapping + PAGE, pages_bytes, PROT_READ | PROT_WRITE);
    memset(mapping + PAGE, 0xff, pages_bytes);
    *address = (uint64_t)(mapping + PAGE + pages_bytes - aligned);
    allocations[*address] = {mapping, pages_bytes, bytes, kind, is_global, nullptr};
    allocated += bytes;
    return SUCCESS;
}

Result release(uint64_t address, bool is_pinned) {
    auto found = allocations.find(address);
    if (found == allocations.end() || (found->second.kind == Kind::Pinned) != is_pinned) return INVALID_VALUE;
    munmap(found->second.mapping, found->second.pages_bytes + 2 * PAGE);
    allocated -= found->second.bytes;
    allocations.erase(found);
    return SUCCESS;
}

// A null address detaches all that the stream has.
Result attach(uint64_t address, Stream* stream) {
    for (auto& [start, own] : allocations) {
        if (address == 0 && own.stream == stream) own.stream = nullptr;
        if (start != address) continue;
        if (own.kind != Kind::Managed) break;
        own.stream = stream;
        own.is_global = false;
        return SUCCESS;
    }
    return address == 0 ? SUCCESS : INVALID_VALUE;
}

Result upload(uint64_t address, const void* source, size_t bytes) {
    auto found = allocations.find(address);
    if (found == allocations.end() || bytes > found->second.bytes) return INVALID_VALUE;
    mprotect(found->second.mapping + PAGE, found->second.pages_bytes, PROT_READ | PROT_WRITE);
    memcpy((void*)address, source, bytes);
    return SUCCESS;
}

void protect(Stream* running, bool any_is_busy) {
    gpu_is_running = running;
    for (auto& [address, own] : allocations) {
        const bool is_busy = own.is_global ? any_is_busy : own.stream && !own.stream->pending.empty();
        bool is_open = own.kind == Kind::Pinned || (own.kind == Kind::Managed && (CONCURRENT_ACCESS || !is_busy));
        // Other threads may be using what the CPU has, so that stays open while a kernel runs.
        if (running) is_open |= own.kind == Kind::Device || own.is_global || own.stream == running;
        mprotect(own.mapping + PAGE, own.pages_bytes, is_open ? PROT_READ | PROT_WRITE : PROT_NONE);
    }
}
