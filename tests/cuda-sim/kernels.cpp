// Builds a module's source with the host's compiler, and runs its blocks. A thread that waits for others gets a fiber.

#include <dlfcn.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>

#include "sim.h"

struct Module {
    void* library;
    unsigned *thread, *block;
    std::map<std::string, Function> functions;
};

namespace {

constexpr size_t STACK_BYTES = 256 << 10, MOST_THREADS = 1024, SHARED_BYTES = 48 << 10;

struct Fiber {
    ucontext_t context;
    bool is_done;
};

const Launch* current;
unsigned next_thread;
ucontext_t scheduler;
Fiber fibers[MOST_THREADS], *running;
char stacks[MOST_THREADS][STACK_BYTES];

// Returns once every other thread of the block has reached its own next wait, or its end.
void wait_for_others() {
    unsigned *thread = current->function->module->thread, own = *thread;
    swapcontext(&running->context, &scheduler);
    *thread = own;
}

void run_threads() {
    while (next_thread < current->threads) {
        *current->function->module->thread = next_thread++;
        current->function->run(current->arguments.data());
    }
    running->is_done = true;
}

void start(size_t number) {
    running = &fibers[number];
    running->is_done = false;
    getcontext(&running->context);
    running->context.uc_stack = {stacks[number], 0, STACK_BYTES};
    running->context.uc_link = &scheduler;
    makecontext(&running->context, run_threads, 0);
    swapcontext(&scheduler, &running->context);
}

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

// The instructions that a source's kernels use, and the first architecture that has them.
int least_architecture(const std::string& source) {
    const std::pair<const char*, int> uses[] = {{"typedef OnCores", 72}, {"<DottedBytes", 61}, {"<PackedHalves", 53}};
    for (auto [text, architecture] : uses) {
        if (source.find(text) != std::string::npos) return architecture;
    }
    return 0;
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

    const std::string path = getenv("CUDA_SIM_CACHE") + ("/" + std::to_string(std::hash<std::string>()(source))) + ".so";
    if (access(path.c_str(), R_OK) != 0) {
        const std::string own = path + std::to_string(getpid());
        std::ofstream(own + ".cpp") << source;
        // A GPU faults on a misaligned access. Shared memory is the only large variable, so `nm` can check its limit.
        std::ostringstream command;
        command << "own='" << own << "'; g++ -std=c++14 " << (kernels > 8 ? "-O1" : "-O0") << " -march=native -w -pipe -shared -fPIC "
                << "-fno-strict-aliasing -fno-gnu-unique -fwrapv -ffp-contract=off -fsanitize=alignment -fsanitize-undefined-trap-on-error "
                << "-I '" << headers << "' -include builtins.h \"$own.cpp\" -lm -o \"$own\" && "
                << "nm -S -t d \"$own\" | awk 'NF == 4 && $3 ~ /[bBV]/ && $2 > " << SHARED_BYTES << " { exit 1 }' && "
                << "rm \"$own.cpp\" && mv \"$own\" '" << path << "'";
        if (system(command.str().c_str()) != 0) return INVALID_PTX;
    }
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library) return INVALID_IMAGE;
    *(void (**)())dlsym(library, "wait_for_others") = wait_for_others;
    *module = new Module{library, (unsigned*)dlsym(library, "threadIdx"), (unsigned*)dlsym(library, "blockIdx"), {}};
    return SUCCESS;
}

Result find_function(Function** function, Module* module, const char* name) {
    auto symbol = [&](std::string prefix) { return dlsym(module->library, (prefix + name).c_str()); };
    if (!symbol("run_")) return NOT_FOUND;
    *function = &(module->functions[name] = {module, (void (*)(const void*))symbol("run_"), *(size_t*)symbol("bytes_")});
    return SUCCESS;
}

void unload_module(Module* module) {
    dlclose(module->library);
    delete module;
}

void execute(const Launch& launch) {
    current = &launch;
    for (unsigned block = 0; block < launch.blocks; block++) {
        *launch.function->module->block = block;
        size_t started = 0;
        for (next_thread = 0; next_thread < launch.threads;) start(started++);
        while (std::any_of(fibers, fibers + started, [](const Fiber& fiber) { return !fiber.is_done; })) {
            for (running = fibers; running < fibers + started; running++) {
                if (!running->is_done) swapcontext(&scheduler, &running->context);
            }
        }
    }
}
