// Builds a module's source with the host's compiler. CUDA_SIM_EDIT is a script for `sed`, which plants a fault in it.

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>

#include "sim.h"

struct Module {
    void* library;
    std::map<std::string, Function> functions;
};

namespace {

// Adds, for each kernel, a way to call it without knowing the type of its argument.
std::string with_callers(const std::string& source, int& kernels) {
    std::ostringstream callers;
    for (size_t at = 0; (at = source.find("__global__", at)) != std::string::npos; at++, kernels++) {
        const size_t open = source.find("(const ", at), start = source.rfind(' ', open) + 1;
        const std::string name = source.substr(start, open - start), type = source.substr(open + 7, source.find(' ', open + 7) - open - 7);
        callers << "extern \"C\" void run_" << name << "(const void* all) { " << name << "(*(const " << type << "*)all); }\n"
                << "extern \"C\" const unsigned long bytes_" << name << " = sizeof(" << type << ");\n";
    }
    return source + callers.str();
}

// The first architecture that has all the instructions which a source may use.
int least_architecture(const std::string& source) {
    int chosen_for = 0;
    sscanf(source.c_str(), "#define ARCHITECTURE %d", &chosen_for);
    return chosen_for >= 80 ? 80 : chosen_for >= 72 ? 72 : chosen_for >= 61 ? 61 : 53;
}

}  // namespace

Result load_module(Module** module, const char* image) {
    char form[8];
    int version, target, length, kernels = 0;
    if (sscanf(image, "%7s %d .target sm_%d\n%n", form, &version, &target, &length) != 3) return INVALID_IMAGE;
    if (strcmp(form, "cubin") == 0 && (target != ARCHITECTURE || version / 1000 > VERSION / 1000)) return NO_BINARY;
    if (strcmp(form, "ptx") == 0 && version > VERSION) return UNSUPPORTED_PTX_VERSION;
    const std::string source = with_callers(image + length, kernels), headers = getenv("CUDA_SIM_HEADERS");
    if (target > ARCHITECTURE || target < least_architecture(source)) return INVALID_PTX;

    const char* edit = getenv("CUDA_SIM_EDIT");
    const size_t hash = std::hash<std::string>()(source + (edit ? edit : ""));
    const std::string path = getenv("CUDA_SIM_CACHE") + ("/" + std::to_string(hash)) + ".so";
    if (access(path.c_str(), R_OK) != 0) {
        const std::string own = path + std::to_string(getpid());
        std::ofstream(own + ".cpp") << source;
        // A GPU faults on a misaligned access.
        std::ostringstream command;
        command << "own='" << own << "'; sed -i \"${CUDA_SIM_EDIT:-}\" \"$own.cpp\" && "
                << "g++ -std=c++14 " << (kernels > 8 ? "-O1" : "-O0") << " -march=native -w -pipe -shared -fPIC "
                << "-fno-strict-aliasing -fno-gnu-unique -fwrapv -ffp-contract=off -fsanitize=alignment -fsanitize-undefined-trap-on-error "
                << "-I '" << headers << "' -include builtins.h \"$own.cpp\" -lm -o \"$own\" && "
                << "rm \"$own.cpp\" && mv \"$own\" '" << path << "'";
        if (system(command.str().c_str()) != 0) return INVALID_PTX;
    }
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library) return INVALID_IMAGE;
    *(RunningBlock**)dlsym(library, "running") = running_block();
    *module = new Module{library, {}};
    return SUCCESS;
}

Result find_function(Function** function, Module* module, const char* name) {
    auto symbol = [&](std::string prefix) { return dlsym(module->library, (prefix + name).c_str()); };
    if (!symbol("run_")) return NOT_FOUND;
    *function = &(module->functions[name] = {name, (void (*)(const void*))symbol("run_"), *(size_t*)symbol("bytes_"),
                                            (unsigned*)dlsym(module->library, "threadIdx"), (unsigned*)dlsym(module->library, "blockIdx")});
    return SUCCESS;
}

void unload_module(Module* module) {
    dlclose(module->library);
    delete module;
}
