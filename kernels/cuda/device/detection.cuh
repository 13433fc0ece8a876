// Kernels that find a count. Each is two launches: the first finds how much each block has, and the second where that goes.

// Gives each warp's value to every thread. The whole block calls it.
template <int N> DEVICE void share_among_warps(Words<N> own, Words<N> (&all)[THREADS / 32]) {
    const Shared shared = shared_memory<4 * N * THREADS / 32>();
    __syncthreads();
    if (threadIdx.x % 32 == 31) store_shared(shared + threadIdx.x / 32 * 4 * N, own);
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < THREADS / 32; warp++) load_shared(all[warp], shared + warp * 4 * N);
}

struct Sums { unsigned before, total; };

// Of the earlier threads' numbers, and of the whole block's.
DEVICE Sums sums_in_block(unsigned own) {
    const unsigned lane = threadIdx.x % 32;
    unsigned through = own;
#pragma unroll
    for (unsigned distance = 1; distance < 32; distance *= 2) {
        const unsigned earlier = from_lane(through, (lane - distance) % 32);
        through += lane >= distance ? earlier : 0;
    }
    Words<1> warps[THREADS / 32];
    share_among_warps(Words<1>{{through}}, warps);
    Sums sums = {through - own, 0};
#pragma unroll
    for (int warp = 0; warp < THREADS / 32; warp++) {
        sums.before += warp < threadIdx.x / 32 ? warps[warp].at[0] : 0;
        sums.total += warps[warp].at[0];
    }
    return sums;
}

// What the first launch's earlier blocks found. Their numbers open the workspace.
DEVICE unsigned found_before(const Arguments& arguments) {
    unsigned own = 0;
    for (unsigned block = threadIdx.x; block < arguments.block(); block += THREADS) own += ((const unsigned*)arguments.workspace)[block];
    return sums_in_block(own).total;
}

// A thread has SHARE neighbouring elements.
template <class P, class Visit> DEVICE void each_flagged(const Arguments& arguments, Visit visit) {
    const unsigned first = arguments.thread() * P::SHARE;
#pragma unroll 4
    for (unsigned at = first; at < minimum(first + P::SHARE, EXTENT(ELEMENTS)); at++) {
        if (arguments.in<Byte>(0)[P::at0(arguments, at)] != 0) visit(at);
    }
}

template <class P> DEVICE Sums flags_in_block(const Arguments& arguments) {
    unsigned own = 0;
    each_flagged<P>(arguments, [&](unsigned) { own++; });
    return sums_in_block(own);
}

template <class P> DEVICE void count_flags(const Arguments& arguments) {
    const unsigned total = flags_in_block<P>(arguments).total;
    if (threadIdx.x == 0) ((unsigned*)arguments.workspace)[arguments.block()] = total;
}

template <class P> DEVICE void list_flags(const Arguments& arguments) {
    const unsigned earlier = found_before(arguments);
    const Sums sums = flags_in_block<P>(arguments);
    unsigned place = earlier + sums.before;
    each_flagged<P>(arguments, [&](unsigned at) {
        if (place < P::CAPACITY) P::write_coordinates(arguments, at, arguments.out<Long>() + (int)place * P::PLACE_STRIDE);
        place++;
    });
    if (arguments.thread() == (P::BLOCKS - 1) * THREADS) arguments.set_count(P::COUNT, earlier + sums.total, P::CAPACITY);
}

// Nothing is contracted, so that an overlap at the limit counts as it does on the CPU.
template <class P> struct Box {
    float top, left, bottom, right;

    DEVICE Box(const float* fields) {
        const float a = fields[0], b = fields[P::FIELD_STRIDE], c = fields[2 * P::FIELD_STRIDE], d = fields[3 * P::FIELD_STRIDE];
        top = P::CENTRED ? a - c / 2 : fminf(a, c);
        left = P::CENTRED ? b - d / 2 : fminf(b, d);
        bottom = P::CENTRED ? a + c / 2 : fmaxf(a, c);
        right = P::CENTRED ? b + d / 2 : fmaxf(b, d);
    }

    DEVICE float area() const { return __fmul_rn(bottom - top, right - left); }

    DEVICE bool covers(const Box& other, float limit) const {
        const float height = fminf(bottom, other.bottom) - fmaxf(top, other.top), width = fminf(right, other.right) - fmaxf(left, other.left);
        const float shared = __fmul_rn(fmaxf(height, 0), fmaxf(width, 0));
        return shared > 0 && __fdiv_rn(shared, area() + other.area() - shared) > limit;
    }
};

// The workspace has how many boxes each class keeps, and then for each class its candidates and its kept boxes.
template <class P> DEVICE unsigned* candidates_of_class(const Arguments& arguments) {
    return (unsigned*)arguments.workspace + P::BLOCKS + arguments.block() * (P::ROOM + P::MOST_KEPT);
}

// A block has one class of one picture, and each thread a list of its candidates. Each round keeps the best of all, and
// drops those that it covers.
template <class P> DEVICE void suppress(const Arguments& arguments) {
    const bool exists = arguments.block() < EXTENT(PICTURES) * EXTENT(CLASSES);
    const int picture = exists ? arguments.block() / EXTENT(CLASSES) : 0, kind = arguments.block() - picture * EXTENT(CLASSES);
    const float* boxes = arguments.in<float>(0) + picture * P::BOXES_STRIDE;
    const float* scores = arguments.in<float>(1) + picture * P::SCORES_STRIDE + kind * P::CLASS_STRIDE;
    const float limit = *arguments.in<float>(2), threshold = *arguments.in<float>(3);
    const Long most = P::HAS_LIMIT ? minimum<Long>(*arguments.in<Long>(4), P::MOST_KEPT) : P::MOST_KEPT;
    unsigned* own = candidates_of_class<P>(arguments) + threadIdx.x;
    // The highest is the best: by its score, and then by being early. Zero is none.
    unsigned long long best = 0;
    unsigned left = 0, kept = 0;
    auto offer = [&](unsigned index, float score) {
        own[left++ * THREADS] = index;
        best = maximum(best, (unsigned long long)(order(score) + 0x80000000ll) << 32 | ~index);
    };
#pragma unroll 4
    for (unsigned index = threadIdx.x; exists && index < EXTENT(BOXES); index += THREADS) {
        const float score = scores[(int)index * P::SCORE_STRIDE];
        if (score > threshold || threshold == -INFINITE) offer(index, score);
    }
    for (; kept < most; kept++) {
        for (int mask = 16; mask > 0; mask /= 2) best = maximum(best, (unsigned long long)exchange((Long)best, mask));
        Words<2> warps[THREADS / 32];
        share_among_warps(Words<2>{{(unsigned)best, (unsigned)(best >> 32)}}, warps);
#pragma unroll
        for (int warp = 0; warp < THREADS / 32; warp++) best = maximum(best, (unsigned long long)warps[warp].at[1] << 32 | warps[warp].at[0]);
        if (best == 0) break;
        const unsigned chosen = ~(unsigned)best, earlier = left;
        if (threadIdx.x == 0) own[P::ROOM + kept] = chosen;
        const Box<P> box(boxes + (int)chosen * P::BOX_STRIDE);
        best = left = 0;
        for (unsigned place = 0; place < earlier; place++) {
            const int index = own[place * THREADS];
            if (index != chosen && !box.covers(boxes + index * P::BOX_STRIDE, limit)) offer(index, scores[index * P::SCORE_STRIDE]);
        }
    }
    if (threadIdx.x == 0) ((unsigned*)arguments.workspace)[arguments.block()] = kept;
}

template <class P> DEVICE void list_kept(const Arguments& arguments) {
    const unsigned earlier = found_before(arguments), kept = ((const unsigned*)arguments.workspace)[arguments.block()];
    for (unsigned own = threadIdx.x; own < kept && earlier + own < P::CAPACITY; own += THREADS) {
        Long* row = arguments.out<Long>() + (int)(earlier + own) * P::PLACE_STRIDE;
        row[0] = arguments.block() / EXTENT(CLASSES);
        row[P::COLUMN_STRIDE] = arguments.block() % EXTENT(CLASSES);
        row[2 * P::COLUMN_STRIDE] = candidates_of_class<P>(arguments)[P::ROOM + own];
    }
    if (arguments.thread() == (P::BLOCKS - 1) * THREADS) arguments.set_count(P::COUNT, earlier + kept, P::CAPACITY);
}
