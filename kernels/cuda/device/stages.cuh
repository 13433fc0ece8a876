// How a product's operands reach shared memory. A stage has CHUNKS times 16 bytes of the depth for each line, which is
// a row or a column of the tile. Eight lanes' 16 bytes take one pass if they lie in different groups of banks.

// Eight neighbouring lines keep a chunk in eight different groups.
template <int CHUNKS> struct Swizzled {
    static constexpr int BYTES = 16 * CHUNKS, PITCH = BYTES;
    static DEVICE unsigned at(unsigned line, unsigned byte) { return line * PITCH + (byte ^ line * CHUNKS / 8 % CHUNKS * 16); }
    static DEVICE unsigned writing_order(unsigned line) { return line; }
};

// The same through an odd pitch, for loads whose addresses must differ by constants.
template <int CHUNKS> struct Padded {
    static constexpr int BYTES = 16 * CHUNKS, PITCH = BYTES + 16;
    static DEVICE unsigned at(unsigned line, unsigned byte) { return line * PITCH + byte; }
    // Lines that are CHUNKS apart fill the banks together.
    static DEVICE unsigned writing_order(unsigned line) { return line / 8 * 8 + line % (8 / CHUNKS) * CHUNKS + line % 8 / (8 / CHUNKS); }
};

// The chunk whose elements are `element(first)` and those after it, with zeros from `end` on.
template <class T, class Read> DEVICE Words<4> gather_chunk(unsigned first, unsigned end, Read element) {
    Vector<T, 16 / sizeof(T), 16> chunk = {};
#pragma unroll
    for (unsigned index = 0; index < 16 / sizeof(T); index++) {
        if (first + index < end) chunk.at[index] = element(first + index);
    }
    return chunk.packets[0];
}

// A source whose lines lie at equal distances. It moves in pieces of WHOLE bytes or, if that is zero, is gathered
// element by element.
template <class P, class Stored, int LINE_STRIDE, int DEPTH_STRIDE, int WHOLE> struct Matrix {
    static constexpr int PIECE = WHOLE ? WHOLE : 16;
    static constexpr bool IS_GATHERED = !WHOLE, LINES_ARE_NEIGHBOURS = !WHOLE && LINE_STRIDE == 1, SHARES_LINES = false;
    static constexpr unsigned FLIP = 0;
    typedef Long Line;
    typedef unsigned Depth;
    const Arguments& arguments;
    const Stored* start;

    // Signed, so that the lines of one thread are seen to differ by constants.
    DEVICE Line line(int index) const { return (Long)index * LINE_STRIDE; }
    static DEVICE Line line_of_lane(Line own, unsigned) { return own; }
    DEVICE Depth depth(unsigned k) const { return k; }
    DEVICE bool exists(unsigned k) const { return P::K::is_multiple_of(P::DEPTH * P::PARTS) || k < EXTENT(K); }

    DEVICE void copy(Shared to, Line line, Depth k) const { copy_async<PIECE, false>(to, start + k + line, exists(k) ? PIECE : 0); }

    DEVICE void read(Words<PIECE / 4>& to, Line line, Depth k) const {
        to = {};
        if (exists(k)) load_input(to, start + k + line);
    }

    DEVICE Words<4> gather(Line line, Depth k) const {
        return gather_chunk<typename P::Input>(k, EXTENT(K), [&](int at) {
            typename P::Input element;
            assign(element, load_global(start + line + at * DEPTH_STRIDE));
            return element;
        });
    }
};

// Each thread moves the same piece of several lines. From sm_80 on, `fetch` starts a copy. Elsewhere it loads registers,
// which `deposit` stores once the products have hidden the wait.
template <class P, class Source, int LINES> struct Loader {
    typedef typename P::Tile::Layout Layout;
    static constexpr int PIECE = Source::PIECE, PER_LINE = Layout::BYTES / PIECE, AT_ONCE = THREADS / PER_LINE;
    static constexpr int LOADS = (LINES + AT_ONCE - 1) / AT_ONCE;
    static constexpr bool COPIES = ARCHITECTURE >= 80 && !Source::IS_GATHERED;
    const Source source;
    const unsigned line, byte;
    typename Source::Line lines[LOADS];
    Words<PIECE / 4> held[LOADS];

    // `index(line, further)` is the source's line for the tile's `line + further`.
    template <class Index> DEVICE Loader(const Source& source, Index index)
        : source(source),
          line(Source::LINES_ARE_NEIGHBOURS ? threadIdx.x % AT_ONCE : Layout::writing_order(threadIdx.x / PER_LINE)),
          byte((Source::LINES_ARE_NEIGHBOURS ? threadIdx.x / AT_ONCE : threadIdx.x % PER_LINE) * PIECE) {
        // Where a line is dear to work out, the lanes that share some do one each.
        constexpr int TEAM = Source::SHARES_LINES && LOADS > 1 ? PER_LINE : 1;
        const unsigned member = threadIdx.x % TEAM;
#pragma unroll
        for (int first = 0; first < LOADS; first += TEAM) {
            const auto own = source.line(index(line, (first + member) * AT_ONCE));
#pragma unroll
            for (int load = first; load < least(first + TEAM, LOADS); load++) {
                lines[load] = TEAM == 1 ? own : Source::line_of_lane(own, threadIdx.x % 32 - member + load - first);
            }
        }
    }

    DEVICE bool has(int load) const { return (load + 1) * AT_ONCE <= LINES || line < LINES % AT_ONCE; }
    DEVICE Shared place(Shared stage, int load) const { return stage + Layout::at(line, byte) + load * AT_ONCE * Layout::PITCH; }

    DEVICE void read(int load, const typename Source::Depth& depth, Choice<true>) { held[load] = source.gather(lines[load], depth); }
    DEVICE void read(int load, const typename Source::Depth& depth, Choice<false>) { source.read(held[load], lines[load], depth); }

    DEVICE void fetch(Shared stage, unsigned k) {
        const auto depth = source.depth(k + byte / (unsigned)sizeof(typename P::Input));
#pragma unroll
        for (int load = 0; load < LOADS; load++) {
            if (has(load) && COPIES) source.copy(place(stage, load), lines[load], depth);
            if (has(load) && !COPIES) read(load, depth, Choice<Source::IS_GATHERED>());
        }
    }

    DEVICE void deposit(Shared stage) {
#pragma unroll
        for (int load = 0; load < LOADS; load++) {
            if (COPIES || !has(load)) continue;
#pragma unroll
            for (int word = 0; word < PIECE / 4; word++) held[load].at[word] ^= Source::FLIP;
            store_shared(place(stage, load), held[load]);
        }
    }
};
