/* c = a @ b for row-major float32, blocked for the caches and the registers.
 *
 *   MC, NC  the block of c that one thread computes at a time
 *   KC      the depth of the slices of a and b that it works through
 *   MR, NV  the register tile: MR rows by NV vectors
 */
#include <stdlib.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#define NR (NV * LANES)
#define PANELS ((NC + NR - 1) / NR)

/* Aligned as a float is, so that it loads from and stores to any address in c. */
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

static inline long min(long x, long y) { return x < y ? x : y; }

/* Copy a slice of b into panels of NR columns, padded with zeros, to be read in order. */
static void pack(float *restrict panels, const float *restrict b, long n, long depth, long width) {
    for (long j = 0; j < width; j += NR) {
        long columns = min(NR, width - j);
        for (long p = 0; p < depth; p++, panels += NR) {
            if (columns == NR) {
                memcpy(panels, b + p * n + j, sizeof(float) * NR);
            } else {
                memset(panels, 0, sizeof(float) * NR);
                memcpy(panels, b + p * n + j, sizeof(float) * columns);
            }
        }
    }
}

static inline void register_tile(const float *a, long k, const float *panel, long depth, float *c,
                                 long n, long rows, long columns, int is_first_slice) {
    vec sum[MR][NV];
    const float *row[MR];
#pragma GCC unroll 16
    for (int i = 0; i < MR; i++) {
        row[i] = a + min(i, rows - 1) * k; /* spare rows repeat the last, and are not stored */
#pragma GCC unroll 16
        for (int v = 0; v < NV; v++) sum[i][v] = (vec){0};
    }
    for (long p = 0; p < depth; p++) {
        const vec *right = (const vec *)(panel + p * NR);
#pragma GCC unroll 16
        for (int i = 0; i < MR; i++) {
#pragma GCC unroll 16
            for (int v = 0; v < NV; v++) sum[i][v] += row[i][p] * right[v];
        }
    }
    int is_whole = rows == MR && columns == NR;
    float edge[MR][NR];
#pragma GCC unroll 16
    for (int i = 0; i < MR; i++) {
        vec *out = (vec *)(is_whole ? c + i * n : edge[i]);
#pragma GCC unroll 16
        for (int v = 0; v < NV; v++) {
            if (is_whole && !is_first_slice) sum[i][v] += out[v];
            out[v] = sum[i][v];
        }
    }
    if (is_whole) return;
    for (long i = 0; i < rows; i++)
        for (long j = 0; j < columns; j++)
            c[i * n + j] = is_first_slice ? edge[i][j] : c[i * n + j] + edge[i][j];
}

void matmul(const float *a, const float *b, float *c, long m, long n, long k) {
    if (k == 0) memset(c, 0, sizeof(float) * m * n);
#pragma omp parallel
    {
        float *panels = aligned_alloc(64, sizeof(float) * PANELS * NR * KC);
        if (!panels) abort();
#pragma omp for collapse(2) schedule(dynamic)
        for (long left = 0; left < n; left += NC)
            for (long top = 0; top < m; top += MC) {
                long height = min(MC, m - top), width = min(NC, n - left);
                for (long front = 0; front < k; front += KC) {
                    long depth = min(KC, k - front);
                    pack(panels, b + front * n + left, n, depth, width);
                    for (long i = 0; i < height; i += MR)
                        for (long j = 0; j < width; j += NR)
                            register_tile(a + (top + i) * k + front, k, panels + j * depth, depth,
                                          c + (top + i) * n + left + j, n, min(MR, height - i),
                                          min(NR, width - j), front == 0);
                }
            }
        free(panels);
    }
}
