// Prints which element each lane holds for `mma` and `ldmatrix`, as NVIDIA's CuTe describes them. The stand-in works
// from these tables, so that a misreading in the kernels cannot be cancelled by the same one there.

#include <cstdio>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

// CuTe's layouts map a lane and a position in its registers to a position in the matrix. Copies count in bits.
template <class Layout> void print(const char* name, int element_bits = 1) {
    const int held = cute::size<1>(Layout{}) / element_bits;
    printf("const short %s[32][%d] = {\n", name, held);
    for (int lane = 0; lane < 32; lane++) {
        for (int own = 0; own < held; own++) printf(" %d,", int(Layout{}(lane, own * element_bits)) / element_bits);
        puts("");
    }
    puts("};");
}

int main() {
    using Halves = cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>;
    using Bytes = cute::MMA_Traits<cute::SM80_16x8x32_S32U8S8S32_TN>;
    using Load = cute::Copy_Traits<cute::SM75_U32x4_LDSM_N>;
    using Transpose = cute::Copy_Traits<cute::SM75_U16x8_LDSM_T>;
    // Rows or columns count fastest, and then the depth. Sums are by row and then column.
    print<Halves::ALayout>("LEFT_HALVES");
    print<Halves::BLayout>("RIGHT_HALVES");
    print<Halves::CLayout>("SUMS_OF_HALVES");
    print<Bytes::ALayout>("LEFT_BYTES");
    print<Bytes::BLayout>("RIGHT_BYTES");
    print<Bytes::CLayout>("SUMS_OF_BYTES");
    print<Load::SrcLayout>("WORDS_NAMED", 32);
    print<Load::DstLayout>("WORDS_LOADED", 32);
    print<Transpose::SrcLayout>("HALVES_NAMED", 16);
    print<Transpose::DstLayout>("HALVES_LOADED", 16);
}
