// Runs a launch's blocks, one after another. Each thread is a fiber, and each warp runs alone from one barrier to the
// next, so nothing but a barrier ever makes warps meet. A copy lands as late as it may: in the wait that covers it.
// CUDA_SIM_COUNTS names a file that gets a line for each launch: the kernel, its passes of shared memory and the least
// possible, likewise its sectors, and the multiply-adds of its half2, dp4a and tensor instructions.

#include <ucontext.h>

#include <cstring>

#include "sim.h"
#include "warp.h"

namespace {

constexpr size_t STACK_BYTES = 256 << 10, MOST_THREADS = 256;

enum class State { Ready, AtBarrier, Exchanging, LoadingMatrices, TransposingMatrices, Multiplying, Done };

struct Copy {
    unsigned to;
    const void* from;
    unsigned bytes, copied, group;
};

struct Thread {
    void* place[5];
    State state;
    std::vector<Copy> copies;
    unsigned groups;
    bool has_waited;
};

// Unlike `swapcontext`, this makes no system call.
[[gnu::noinline]] void jump(void** to) { __builtin_longjmp(to, 1); }
[[gnu::noinline]] void switch_to(void** from, void** to) {
    if (__builtin_setjmp(from) == 0) jump(to);
}

class Block : public RunningBlock {
  public:
    const char* fault = nullptr;
    Cost passes, sectors;

    void make_fibers() {
        static char stacks[MOST_THREADS][STACK_BYTES];
        static Block* block;
        block = this;
        for (current = 0; current < MOST_THREADS; current++) {
            ucontext_t context;
            getcontext(&context);
            context.uc_stack = {stacks[current], 0, STACK_BYTES};
            makecontext(&context, [] { block->serve(); }, 0);
            start(context);
        }
    }

    void run(const Launch& own) {
        launch = &own;
        shared.begin_block();
        for (Thread* thread = threads; thread < threads + own.threads; thread++) {
            thread->state = State::Ready;
            thread->copies.clear();
            thread->has_waited = !own.starts_early;
        }
        while (!fault) {
            for (unsigned first = 0; first < own.threads && !fault; first += LANES) run_warp(first);
            unsigned waiting = 0;
            for (Thread* thread = threads; thread < threads + own.threads; thread++) {
                if (thread->state != State::AtBarrier) continue;
                thread->state = State::Ready;
                waiting++;
            }
            if (waiting == 0) return;
            if (waiting < own.threads && !fault) fault = "some threads never reach a barrier";
            shared.pass_barrier();
        }
    }

  private:
    const Launch* launch;
    Thread threads[MOST_THREADS];
    unsigned current;
    void* scheduler[5];
    Call calls[LANES];
    Product product;
    SharedMemory shared;
    Accesses shared_accesses, global_accesses;

    [[gnu::noinline]] void start(ucontext_t& context) {
        if (__builtin_setjmp(scheduler) == 0) setcontext(&context);
    }

    void serve() {
        for (;;) {
            yield(State::Done);
            launch->function->run(launch->arguments.data());
            if (!threads[current].has_waited) fault = "a thread ends without waiting for earlier kernels";
        }
    }

    void yield(State state) {
        threads[current].state = state;
        switch_to(threads[current].place, scheduler);
    }

    // Until each lane is at a barrier or done.
    void run_warp(unsigned first) {
        for (;;) {
            for (current = first; current < first + LANES; current++) {
                *launch->function->thread = current;
                if (threads[current].state == State::Ready) switch_to(scheduler, threads[current].place);
                if (fault) return;
            }
            const State state = threads[first].state;
            for (Thread* thread = threads + first; thread < threads + first + LANES; thread++) {
                if (thread->state != state) fault = "a warp's lanes do not all run one of its instructions";
            }
            if (fault || state == State::AtBarrier || state == State::Done) break;
            if (state == State::Exchanging) exchange_in_warp(calls);
            if (state == State::LoadingMatrices) spread_lines_in_warp(calls);
            if (state == State::TransposingMatrices) transpose_lines_in_warp(calls);
            if (state == State::Multiplying) multiply_adds += multiply_in_warp(product, calls);
            for (Thread* thread = threads + first; thread < threads + first + LANES; thread++) thread->state = State::Ready;
        }
        if (!is_counting) return;
        shared_accesses.count_passes(passes);
        global_accesses.count_sectors(sectors);
    }

    // After a fault no kernel runs again, so the fiber is left where it is.
    void stop_at(const char* found) {
        if (!found) return;
        fault = found;
        yield(State::Done);
    }

    void meet(State state, Call call) {
        calls[current % LANES] = call;
        yield(state);
    }

    void count(Accesses& accesses, const void* site, uintptr_t address, unsigned bytes) {
        if (is_counting) accesses.add(site, current % LANES, address, bytes);
    }

    void require(bool holds, const char* otherwise) override { stop_at(holds ? nullptr : otherwise); }
    void barrier() override { yield(State::AtBarrier); }
    void await_earlier_kernels() override { threads[current].has_waited = true; }
    void count_global(const void* address, unsigned bytes) override { count(global_accesses, __builtin_return_address(0), (uintptr_t)address, bytes); }

    void declare_shared(unsigned bytes) override {
        require(bytes <= SharedMemory::MOST_BYTES, "it declares too much shared memory");
        shared.declared = bytes;
    }

    void load_shared(void* to, unsigned from, unsigned bytes) override {
        count(shared_accesses, __builtin_return_address(0), from, bytes);
        stop_at(shared.read(current, to, from, bytes));
    }

    void store_shared(unsigned to, const void* from, unsigned bytes) override {
        count(shared_accesses, __builtin_return_address(0), to, bytes);
        stop_at(shared.write(current, to, from, bytes));
    }

    void copy_async(unsigned to, const void* from, unsigned bytes, unsigned copied) override {
        require(copied <= bytes && (copied == 0 || (uintptr_t)from % bytes == 0), "a copy is misaligned or too long");
        count(shared_accesses, __builtin_return_address(0), to, bytes);
        count(global_accesses, __builtin_return_address(0), (uintptr_t)from, copied == 0 ? 0 : bytes);
        stop_at(shared.begin_copy(current, to, bytes));
        threads[current].copies.push_back({to, from, bytes, copied, threads[current].groups});
    }

    void commit_copies() override { threads[current].groups++; }

    void wait_for_copies(unsigned left) override {
        Thread& thread = threads[current];
        auto copy = thread.copies.begin();
        for (; copy != thread.copies.end() && thread.groups - copy->group > left; copy++) {
            char piece[16] = {};
            memcpy(piece, copy->from, copy->copied);
            shared.land_copy(current, copy->to, piece, copy->bytes);
        }
        thread.copies.erase(thread.copies.begin(), copy);
    }

    unsigned from_lane(unsigned value, unsigned lane) override {
        unsigned result;
        meet(State::Exchanging, {&value, &lane, &result});
        return result;
    }

    void load_matrices(unsigned* to, unsigned line, bool transposes) override {
        unsigned words[4];
        count(shared_accesses, __builtin_return_address(0), line, sizeof words);
        stop_at(shared.read(SharedMemory::SEVERAL, words, line, sizeof words));
        meet(transposes ? State::TransposingMatrices : State::LoadingMatrices, {words, nullptr, to});
    }

    void multiply(Product own, const unsigned* a, const unsigned* b, void* sums) override {
        product = own;
        meet(State::Multiplying, {a, b, sums});
    }
};

Block& the_block() {
    static Block* block = nullptr;
    if (!block) (block = new Block)->make_fibers();
    return *block;
}

}  // namespace

RunningBlock* running_block() { return &the_block(); }

bool execute(const Launch& launch) {
    Block& block = the_block();
    const char* counts = getenv("CUDA_SIM_COUNTS");
    block.is_counting = counts;
    block.passes = block.sectors = {};
    block.multiply_adds = 0;
    for (unsigned number = 0; number < launch.blocks && !block.fault; number++) {
        *launch.function->block = number;
        block.run(launch);
    }
    const char* name = launch.function->name.c_str();
    if (block.fault) fprintf(stderr, "cuda-sim: in %s, %s\n", name, block.fault);
    if (FILE* file = counts ? fopen(counts, "a") : nullptr) {
        fprintf(file, "%s %.0f %.0f %.0f %.0f %lu\n", name, block.passes.taken, block.passes.least, block.sectors.taken, block.sectors.least, block.multiply_adds);
        fclose(file);
    }
    return !block.fault;
}
