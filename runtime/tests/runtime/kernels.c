// Kernels in the CPU target's form. The mock driver runs them too.
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>

// (from, to, len, control): doubles each element. A negative one is fault 0, with its index and value.
void twice(const uint64_t *arguments, uint64_t block, uint64_t blocks) {
    const int64_t *from = (const int64_t *)arguments[0];
    int64_t *to = (int64_t *)arguments[1], *control = (int64_t *)arguments[3];
    for (uint64_t i = arguments[2] * block / blocks; i < arguments[2] * (block + 1) / blocks; i++) {
        if (from[i] < 0 && control[0] == 0) {
            control[0] = 1, control[1] = i, control[2] = from[i];
        }
        to[i] = 2 * from[i];
    }
}

// (counts): each block waits for the one before it, and stores one more. It also needs 6 MB of stack.
void chain(const uint64_t *arguments, uint64_t block, uint64_t blocks) {
    _Atomic int64_t *counts = (_Atomic int64_t *)arguments[0];
    volatile char deep[6 << 20];
    deep[0] = 1;
    while (block > 0 && counts[block - 1] == 0) {
        sched_yield();
    }
    counts[block] = (block > 0 ? counts[block - 1] : 0) + deep[0];
}

// (from, to, len, amount): adds the amount to each element.
void plus(const uint64_t *arguments, uint64_t block, uint64_t blocks) {
    for (uint64_t i = block; i < arguments[2]; i += blocks) {
        ((uint64_t *)arguments[1])[i] = ((const uint64_t *)arguments[0])[i] + arguments[3];
    }
}

// (from, to, words)
void readback(const uint64_t *arguments, uint64_t block, uint64_t blocks) {
    plus((uint64_t[]){arguments[0], arguments[1], arguments[2], 0}, 0, 1);
    ((uint64_t *)arguments[1])[arguments[2]] = 1;
}
