// A stand-in NVRTC. Its images are the source behind a header, which the stand-in driver checks and then compiles.

#include <dlfcn.h>

#include <cstring>

#include "sim.h"

struct Program {
    std::string source, ptx, cubin;
};

static int give(const std::string& text, char* target) {
    memcpy(target, text.c_str(), text.size() + 1);
    return 0;
}

static int give_size(const std::string& text, size_t* size) {
    *size = text.size() + 1;
    return 0;
}

extern "C" {

int nvrtcVersion(int* major, int* minor) {
    *major = VERSION / 1000;
    *minor = VERSION % 1000 / 10;
    return 0;
}

int nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char* const*, const char* const*) {
    *program = new Program{source, "", ""};
    return 0;
}

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
    constexpr int INVALID_OPTION = 5;
    constexpr int BUILTINS_FAILED = 7;
    // CUDA 10 opens them by a name that only the development package has.
    if (VERSION < 11000 && !dlopen("libnvrtc-builtins.so", RTLD_LAZY)) return BUILTINS_FAILED;
    int architecture = 52;
    for (int index = 0; index < count; index++) {
        bool is_real = sscanf(options[index], "--gpu-architecture=sm_%d", &architecture) == 1;
        if (is_real && VERSION < 11010) return INVALID_OPTION;
        sscanf(options[index], "--gpu-architecture=compute_%d", &architecture);
    }
    if (VERSION >= 13000 ? architecture < 75 : architecture > (VERSION < 11000 ? 75 : 90)) return INVALID_OPTION;
    std::string rest = std::to_string(VERSION) + "\n.target sm_" + std::to_string(architecture) + "\n" + program->source;
    program->ptx = "ptx " + rest;
    program->cubin = "cubin " + rest;
    return 0;
}

int nvrtcGetProgramLogSize(Program*, size_t* size) { return give_size("", size); }
int nvrtcGetProgramLog(Program*, char* log) { return give("", log); }
int nvrtcGetPTXSize(Program* program, size_t* size) { return give_size(program->ptx, size); }
int nvrtcGetPTX(Program* program, char* ptx) { return give(program->ptx, ptx); }

#if VERSION >= 11010
int nvrtcGetCUBINSize(Program* program, size_t* size) { return give_size(program->cubin, size); }
int nvrtcGetCUBIN(Program* program, char* cubin) { return give(program->cubin, cubin); }
#endif

int nvrtcDestroyProgram(Program** program) {
    delete *program;
    *program = nullptr;
    return 0;
}
}
