// The instructions that a warp's lanes run as one.

#include <cstring>

#include "layouts.h"
#include "warp.h"

namespace {

template <int HELD> struct Table { short at[LANES][HELD]; };

template <int HELD, class Position> Table<HELD> table(Position position) {
    Table<HELD> made;
    for (int at = 0; at < LANES * HELD; at++) made.at[at / HELD][at % HELD] = position(at / HELD, at % HELD);
    return made;
}

// As `Cores` in intrinsics.cuh loads and stores them, in the numbering of CuTe's tables.
const auto SQUARE_OF_HALVES = table<8>([](int lane, int own) { return lane % 16 + 16 * (lane / 16 * 8 + own); });
const auto SQUARE_OF_BYTES = table<8>([](int lane, int own) { return lane / 2 + 16 * (lane % 2 * 8 + own); });
const auto SQUARE_OF_SUMS = table<8>([](int lane, int own) { return lane / 4 + own / 2 % 2 * 8 + 16 * (lane % 4 * 2 + own % 2 + own / 4 * 8); });

template <class Sum, class Left, class Right, int A, int B, int C>
unsigned multiply(const Call* calls, const short (&a)[LANES][A], const short (&b)[LANES][B], const short (&c)[LANES][C]) {
    constexpr int ROWS = 16, DEPTH = LANES * A / ROWS, COLUMNS = LANES * B / DEPTH;
    Sum left[DEPTH * ROWS], right[DEPTH * COLUMNS], sums[COLUMNS * ROWS] = {};
    for (int lane = 0; lane < LANES; lane++) {
        for (int own = 0; own < A; own++) left[a[lane][own]] = ((const Left*)calls[lane].a)[own];
        for (int own = 0; own < B; own++) right[b[lane][own]] = ((const Right*)calls[lane].b)[own];
    }
    for (int column = 0; column < COLUMNS; column++) {
        for (int k = 0; k < DEPTH; k++) {
            for (int row = 0; row < ROWS; row++) sums[column * ROWS + row] += left[k * ROWS + row] * right[k * COLUMNS + column];
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        for (int own = 0; own < C; own++) ((Sum*)calls[lane].results)[own] += sums[c[lane][own]];
    }
    return ROWS * COLUMNS * DEPTH;
}

}  // namespace

unsigned multiply_in_warp(Product product, const Call* calls) {
    switch (product) {
        case Product::MmaHalves: return multiply<float, _Float16, _Float16>(calls, LEFT_HALVES, RIGHT_HALVES, SUMS_OF_HALVES);
        case Product::MmaBytes: return multiply<int, unsigned char, signed char>(calls, LEFT_BYTES, RIGHT_BYTES, SUMS_OF_BYTES);
        case Product::WmmaHalves: return multiply<float, _Float16, _Float16>(calls, SQUARE_OF_HALVES.at, SQUARE_OF_HALVES.at, SQUARE_OF_SUMS.at);
        default: return multiply<int, signed char, signed char>(calls, SQUARE_OF_BYTES.at, SQUARE_OF_BYTES.at, SQUARE_OF_SUMS.at);
    }
}

void spread_lines_in_warp(const Call* calls) {
    unsigned words[LANES * 4];
    for (int at = 0; at < LANES * 4; at++) words[WORDS_NAMED[at / 4][at % 4]] = calls[at / 4].a[at % 4];
    for (int at = 0; at < LANES * 4; at++) ((unsigned*)calls[at / 4].results)[at % 4] = words[WORDS_LOADED[at / 4][at % 4]];
}

void transpose_lines_in_warp(const Call* calls) {
    short halves[LANES * 8];
    for (int at = 0; at < LANES * 8; at++) halves[HALVES_NAMED[at / 8][at % 8]] = ((const short*)calls[at / 8].a)[at % 8];
    for (int at = 0; at < LANES * 8; at++) ((short*)calls[at / 8].results)[at % 8] = halves[HALVES_LOADED[at / 8][at % 8]];
}

void exchange_in_warp(const Call* calls) {
    for (int lane = 0; lane < LANES; lane++) *(unsigned*)calls[lane].results = *calls[*calls[lane].b].a;
}
