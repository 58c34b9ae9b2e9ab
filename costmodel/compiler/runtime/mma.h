/* c = a @ b, or c += a @ b, in REAL. It is included once for each type.
 *
 * A register tile of 6 rows by WIDE vectors takes 24 of AVX-512's 32 registers, or 12 of the 16
 * that AVX2 and SSE have. All extents are powers of two, and constants once this is inlined.
 */
#ifndef NAMED
#define JOINED(name, type) name##_##type
#define EXPANDED(name, type) JOINED(name, type)
#define NAMED(name) EXPANDED(name, REAL)
#define UNROLLED _Pragma("GCC unroll 8")
#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, WIDE = 4 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32, WIDE = 2 };
#else
enum { VECTOR_BYTES = 16, WIDE = 2 };
#endif
enum { TALL = 6 };
#define LANES (int)(VECTOR_BYTES / sizeof(REAL))
#endif

typedef REAL NAMED(vector) __attribute__((vector_size(VECTOR_BYTES), aligned(4), may_alias));

/* x * y + z. Contraction is off for the kernel's own arithmetic, so it is asked for by name. */
INLINE NAMED(vector) NAMED(multiply_add)(REAL x, NAMED(vector) y, NAMED(vector) z) {
#if defined(__FMA__)
    NAMED(vector) spread = x - (NAMED(vector)){0};
    if (sizeof(REAL) == 4) __asm__("vfmadd231ps %2, %1, %0" : "+v"(z) : "v"(spread), "v"(y));
    else __asm__("vfmadd231pd %2, %1, %0" : "+v"(z) : "v"(spread), "v"(y));
    return z;
#else
    return x * y + z;
#endif
}

INLINE void NAMED(register_tile)(int rows, int wide, int64_t k, const REAL *a, int64_t a_stride,
        const REAL *panel, REAL *c, int64_t n, int adds) {
    NAMED(vector) sum[TALL][WIDE];
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < wide; v++)
            sum[i][v] = adds ? ((NAMED(vector) *)(c + i * n))[v] : (NAMED(vector)){0};
    for (int64_t p = 0; p < k; p++) {
        NAMED(vector) right[WIDE];
        UNROLLED for (int v = 0; v < wide; v++) right[v] = ((NAMED(vector) *)panel)[p * wide + v];
        UNROLLED for (int i = 0; i < rows; i++)
            UNROLLED for (int v = 0; v < wide; v++)
                sum[i][v] = NAMED(multiply_add)(a[i * a_stride + p], right[v], sum[i][v]);
    }
    UNROLLED for (int i = 0; i < rows; i++)
        UNROLLED for (int v = 0; v < wide; v++) ((NAMED(vector) *)(c + i * n))[v] = sum[i][v];
}

/* `rows` has room for m rows of k + 16, and `panels` for all of b. */
INLINE void NAMED(mma)(int64_t m, int64_t n, int64_t k, const REAL *a, int64_t a_stride,
        const REAL *b, int64_t b_stride, REAL *c, int adds, REAL *rows, REAL *panels) {
    if (n < LANES) {
        for (int64_t i = 0; i < m; i++)
            for (int64_t j = 0; j < n; j++) {
                REAL sum = 0;
#pragma omp simd reduction(+ : sum)
                for (int64_t p = 0; p < k; p++) sum += a[i * a_stride + p] * b[p * b_stride + j];
                c[i * n + j] = adds ? c[i * n + j] + sum : sum;
            }
        return;
    }
    const int wide = MIN(WIDE, n / LANES), width = wide * LANES;
    if (n != width || b_stride != width) {
        for (int64_t p = 0; p < k; p++)
            for (int64_t j = 0; j < n; j += width)
                UNROLLED for (int v = 0; v < wide; v++)
                    ((NAMED(vector) *)(panels + j * k + p * width))[v] =
                        ((NAMED(vector) *)(b + p * b_stride + j))[v];
        b = panels;
    }
    /* Rows that are read many times and lie far apart would evict each other. */
    if (n > 2 * width && a_stride > k + 16) {
        for (int64_t i = 0; i < m; i++)
#pragma omp simd
            for (int64_t p = 0; p < k; p++) rows[i * (k + 16) + p] = a[i * a_stride + p];
        a = rows, a_stride = k + 16;
    }
    for (int64_t j = 0; j < n; j += width) {
        const int64_t rest = m % TALL, whole = m - rest;
        for (int64_t i = 0; i < whole; i += TALL)
            NAMED(register_tile)(
                TALL, wide, k, a + i * a_stride, a_stride, b + j * k, c + i * n + j, n, adds);
        NAMED(register_tile)(
            rest, wide, k, a + whole * a_stride, a_stride, b + j * k, c + whole * n + j, n, adds);
    }
}
