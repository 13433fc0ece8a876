// What the parts of the stand-in driver share. ARCHITECTURE, MULTIPROCESSORS and VERSION describe the board.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

enum Result {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NO_BINARY = 209,
    INVALID_PTX = 218, UNSUPPORTED_PTX_VERSION = 222, NOT_FOUND = 500, NOT_READY = 600, LAUNCH_FAILED = 719,
};

// Before Thor, the CPU faults on managed memory that the GPU may be using.
#define CONCURRENT_ACCESS (ARCHITECTURE >= 110)

struct Module;
struct RunningBlock;

struct Function {
    std::string name;
    void (*run)(const void* arguments);
    size_t argument_bytes;
    // Its module's `threadIdx` and `blockIdx`.
    unsigned *thread, *block;
};

struct Launch {
    Function* function;
    unsigned blocks, threads;
    std::vector<char> arguments;
    // In place of a kernel: an event, which takes the time.
    double* event = nullptr;
    // Or a copy.
    struct { void* to; const void* from; size_t bytes; } copy = {};
    // Whether it must wait for earlier kernels itself.
    bool starts_early = false;
};

// Work is put off until someone waits for it, so that a missing wait shows.
struct Stream {
    std::vector<Launch> pending;
    int queries = 0;
};

enum class Kind { Device, Managed, Pinned };

// memory.cpp
Result allocate(uint64_t* address, size_t bytes, Kind kind, bool is_global);
Result release(uint64_t address, bool is_pinned);
Result attach(uint64_t address, Stream* stream);
Result upload(uint64_t address, const void* source, size_t bytes);
// Opens to the GPU what `running` may use or, if that is null, opens to the CPU what it may touch now.
void protect(Stream* running, bool any_is_busy);

// modules.cpp
Result load_module(Module** module, const char* image);
Result find_function(Function** function, Module* module, const char* name);
void unload_module(Module* module);

// block.cpp. `execute` is false if the kernel made a mistake.
RunningBlock* running_block();
bool execute(const Launch& launch);
