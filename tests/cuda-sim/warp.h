// What the parts that run a block share.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "block.h"

constexpr int LANES = 32;

// One lane's operands.
struct Call {
    const unsigned *a, *b;
    void* results;
};

// matrices.cpp. The first gives its multiply-adds.
unsigned multiply_in_warp(Product product, const Call* calls);
void spread_lines_in_warp(const Call* calls);
void transpose_lines_in_warp(const Call* calls);
void exchange_in_warp(const Call* calls);

// What accesses took, and the least that their bytes could have.
struct Cost {
    double taken = 0, least = 0;
};

// Puts a warp's accesses together again: the nth time that its lanes pass a place in the code is one instruction.
class Accesses {
  public:
    void add(const void* site, int lane, uintptr_t address, unsigned bytes);
    // These forget the accesses.
    void count_passes(Cost& cost);
    void count_sectors(Cost& cost);

  private:
    struct Site {
        unsigned bytes;
        std::array<unsigned, LANES> visits;
        std::vector<std::array<uintptr_t, LANES>> addresses;
    };
    template <class Count> void drain(Count count);
    std::unordered_map<const void*, Site> sites;
};

// Knows who touched each word last, and between which barriers. Each function gives a fault, or null.
class SharedMemory {
  public:
    static constexpr unsigned MOST_BYTES = 48 << 10;
    // In place of a thread.
    static constexpr int SEVERAL = -1;
    unsigned declared = 0;

    void begin_block();
    void pass_barrier() { now++; }
    const char* read(int thread, void* to, unsigned from, unsigned bytes);
    const char* write(int thread, unsigned to, const void* from, unsigned bytes);
    // Until a copy lands, nobody may touch its place.
    const char* begin_copy(int thread, unsigned to, unsigned bytes);
    void land_copy(int thread, unsigned to, const void* from, unsigned bytes);

  private:
    struct History {
        uint64_t written, read, copy_begun;
        int writer, reader;
    };
    const char* check_place(unsigned address, unsigned bytes) const;
    const char* check_write(int thread, unsigned to, unsigned bytes) const;
    uint64_t now = 0, block_begun = 0;
    History words[MOST_BYTES / 4] = {};
    char contents[MOST_BYTES];
};
