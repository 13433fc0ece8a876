// Counts the passes that shared accesses take, and the sectors of 32 bytes that global ones touch.

#include <algorithm>

#include "warp.h"

namespace {

constexpr uintptr_t ABSENT = ~uintptr_t(0);
constexpr unsigned PASS_BYTES = 128, SECTOR_BYTES = 32;

// Sorts them, and drops repeats and the lanes that took no part. Gives the new end.
uintptr_t* keep_distinct(uintptr_t* first, uintptr_t* end) {
    std::sort(first, end);
    return std::unique(first, std::find(first, end, ABSENT));
}

}  // namespace

void Accesses::add(const void* site, int lane, uintptr_t address, unsigned bytes) {
    Site& own = sites[site];
    const unsigned visit = own.visits[lane]++;
    if (visit == own.addresses.size()) own.addresses.emplace_back().fill(ABSENT);
    own.addresses[visit][lane] = bytes == 0 ? ABSENT : address;
    own.bytes = std::max(own.bytes, bytes);
}

template <class Count> void Accesses::drain(Count count) {
    for (auto& [place, site] : sites) {
        for (auto& addresses : site.addresses) {
            if (site.bytes > 0) count(addresses.data(), site.bytes);
        }
        site.addresses.clear();
        site.visits = {};
    }
}

// As many lanes go together as fill a pass. They need as many as the most addresses that lie in one bank.
void Accesses::count_passes(Cost& cost) {
    drain([&](uintptr_t* addresses, unsigned bytes) {
        const unsigned together = PASS_BYTES / bytes;
        for (uintptr_t* first = addresses; first < addresses + LANES; first += together) {
            int in_bank[LANES] = {};
            std::for_each(first, keep_distinct(first, first + together), [&](uintptr_t address) { in_bank[address / bytes % together]++; });
            const int passes = *std::max_element(in_bank, in_bank + together);
            cost.taken += passes;
            cost.least += passes > 0;
        }
    });
}

void Accesses::count_sectors(Cost& cost) {
    drain([&](uintptr_t* addresses, unsigned bytes) {
        uintptr_t* end = keep_distinct(addresses, addresses + LANES);
        cost.least += ((end - addresses) * bytes + SECTOR_BYTES - 1) / SECTOR_BYTES;
        cost.taken += std::unique(addresses, end, [](uintptr_t a, uintptr_t b) { return a / SECTOR_BYTES == b / SECTOR_BYTES; }) - addresses;
    });
}
