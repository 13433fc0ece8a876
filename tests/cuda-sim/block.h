// What a kernel asks of the stand-in: all that involves shared memory or other threads. It includes nothing.
#pragma once

// The matrices of `multiply`, which it lays out over the lanes.
enum class Product { MmaHalves, MmaBytes, WmmaHalves, WmmaBytes };

struct RunningBlock {
    bool is_counting = false;
    unsigned long multiply_adds = 0;

    virtual void barrier() = 0;
    virtual void await_earlier_kernels() = 0;

    virtual void declare_shared(unsigned bytes) = 0;
    virtual void load_shared(void* to, unsigned from, unsigned bytes) = 0;
    virtual void store_shared(unsigned to, const void* from, unsigned bytes) = 0;
    virtual void copy_async(unsigned to, const void* from, unsigned bytes, unsigned copied) = 0;
    virtual void commit_copies() = 0;
    virtual void wait_for_copies(unsigned left) = 0;

    // The whole warp calls these.
    virtual unsigned from_lane(unsigned value, unsigned lane) = 0;
    virtual void load_matrices(unsigned* to, unsigned line, bool transposes) = 0;
    virtual void multiply(Product product, const unsigned* a, const unsigned* b, void* sums) = 0;

    virtual void count_global(const void* address, unsigned bytes) = 0;
    virtual void require(bool holds, const char* otherwise) = 0;
};
