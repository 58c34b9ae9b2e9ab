/* Running the blocks of a grid. */
#include <pthread.h>
#include <stdlib.h>

enum { THREADS, SCRATCH_KEY, GRID, ARGUMENTS = GRID + 3 }; /* positions among the words */
enum { ALIGNMENT = 64, STACK_BYTES = 16384, OUT_OF_MEMORY = -1 };

static int block(const int64_t *words, const int32_t *block_id, char *scratch, int is_aliased,
        const int *status);

typedef struct { int64_t first, end; } Span;

/* `layout` has the extents and then the strides. */
INLINE Span span_of(int64_t address, int64_t item_bytes, int rank, const int64_t *layout) {
    Span span = {address, address + item_bytes};
    for (int axis = 0; axis < rank; axis++) {
        int64_t reach = (layout[axis] - 1) * layout[rank + axis] * item_bytes;
        *(reach < 0 ? &span.first : &span.end) += reach;
    }
    return span;
}

INLINE int overlap(Span one, Span other) { return one.first < other.end && other.first < one.end; }

/* Each thread keeps one piece of memory for all kernels, with its size in front. */
static char *thread_scratch(pthread_key_t key, int64_t bytes) {
    int64_t *memory = pthread_getspecific(key);
    if (!memory || *memory < bytes) {
        free(memory);
        pthread_setspecific(key, memory = aligned_alloc(ALIGNMENT, ALIGNMENT + bytes));
        if (!memory) return 0;
        *memory = bytes;
    }
    return (char *)memory + ALIGNMENT;
}

/* Blocks start in order, so one may wait for an earlier one. */
static __attribute__((noinline)) void run_blocks(const int64_t *words, int64_t scratch_bytes,
        int is_aliased, int64_t blocks, int64_t chunk, int64_t *next, int *status) {
    _Alignas(ALIGNMENT) char small[STACK_BYTES];
    char *scratch = small;
    if (scratch_bytes > STACK_BYTES) scratch = thread_scratch(words[SCRATCH_KEY], scratch_bytes);
    int failure = scratch ? 0 : OUT_OF_MEMORY;
    const int64_t width = words[GRID], height = words[GRID + 1];
    for (int64_t first; !failure && (first = __atomic_fetch_add(next, chunk, 0)) < blocks;) {
        int32_t id[3] = {first % width, first / width % height, first / width / height};
        for (int64_t left = MIN(chunk, blocks - first); left && !failure; left--) {
            failure = block(words, id, scratch, is_aliased, status);
            if (++id[0] == width && (id[0] = 0, ++id[1] == height)) id[1] = 0, id[2]++;
        }
    }
    if (failure) __atomic_store_n(status, failure, __ATOMIC_RELAXED);
}

static int run_grid(const int64_t *words, int64_t scratch_bytes, int is_aliased) {
    int64_t blocks = words[GRID] * words[GRID + 1] * words[GRID + 2], next = 0;
    int64_t chunk = MAX(1, blocks / (32 * words[THREADS]));
    int status = 0;
    if (blocks < 2 || words[THREADS] == 1) {
        run_blocks(words, scratch_bytes, is_aliased, blocks, blocks, &next, &status);
    } else {
#pragma omp parallel num_threads(words[THREADS])
        run_blocks(words, scratch_bytes, is_aliased, blocks, chunk, &next, &status);
    }
    return status;
}
