// Shared memory that finds races: two threads touch a word between the same two barriers, and one of them writes.

#include <cstring>

#include "warp.h"

void SharedMemory::begin_block() {
    block_begun = ++now;
    declared = 0;
}

const char* SharedMemory::check_place(unsigned address, unsigned bytes) const {
    if (address % bytes != 0) return "a shared access is misaligned";
    return address >= declared || bytes > declared - address ? "a shared access is out of bounds" : nullptr;
}

const char* SharedMemory::read(int thread, void* to, unsigned from, unsigned bytes) {
    if (const char* fault = check_place(from, bytes)) return fault;
    for (History* word = words + from / 4; word < words + (from + bytes) / 4; word++) {
        if (word->copy_begun >= block_begun) return "a race: shared memory is read before its copy was waited for";
        if (word->written < block_begun) return "a race: shared memory is read before it is written";
        if (word->written == now && word->writer != thread) return "a race: shared memory is read with no barrier after its write";
        word->reader = word->read == now && word->reader != thread ? SEVERAL : thread;
        word->read = now;
    }
    memcpy(to, contents + from, bytes);
    return nullptr;
}

const char* SharedMemory::check_write(int thread, unsigned to, unsigned bytes) const {
    if (const char* fault = check_place(to, bytes)) return fault;
    for (const History* word = words + to / 4; word < words + (to + bytes) / 4; word++) {
        if (word->copy_begun >= block_begun) return "a race: shared memory is written while a copy is on its way there";
        if (word->read == now && word->reader != thread) return "a race: shared memory is written with no barrier after its read";
        if (word->written == now && word->writer != thread) return "a race: two threads write one word of shared memory";
    }
    return nullptr;
}

const char* SharedMemory::write(int thread, unsigned to, const void* from, unsigned bytes) {
    const char* fault = check_write(thread, to, bytes);
    if (!fault) land_copy(thread, to, from, bytes);
    return fault;
}

const char* SharedMemory::begin_copy(int thread, unsigned to, unsigned bytes) {
    const char* fault = check_write(thread, to, bytes);
    for (unsigned word = to / 4; !fault && word < (to + bytes) / 4; word++) words[word].copy_begun = now;
    return fault;
}

void SharedMemory::land_copy(int thread, unsigned to, const void* from, unsigned bytes) {
    for (History* word = words + to / 4; word < words + (to + bytes) / 4; word++) {
        word->written = now;
        word->writer = thread;
        word->copy_begun = 0;
    }
    memcpy(contents + to, from, bytes);
}
