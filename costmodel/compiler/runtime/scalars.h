/* Functions of single elements. They have no branches that would stop a loop from vectorising. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#define INLINE static inline __attribute__((always_inline))
#define MIN(x, y) ((x) < (y) ? (x) : (y))
#define MAX(x, y) ((x) > (y) ? (x) : (y))
#define SWAP(x, y) do { void *held = x; x = y; y = held; } while (0)
#define BITCAST(source, target, x) (((union { source from; target to; }){x}).to)
#define BITS(x) BITCAST(float, uint32_t, x)
#define FLOAT(x) BITCAST(uint32_t, float, x)
#define TRUNCATED(type, x, low, high) \
    (x != x ? (type)0 : x <= low ? low : x >= high ? high : (type)x)

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define FMAf __builtin_fmaf
#else
#define FMAf(x, y, z) ((float)((double)(x) * (y) + (z)))
#endif
#define FMA __builtin_fma

/* glibc has vector forms of these, good to 4 units in the last place. */
#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 235
#define VECTOR __attribute__((simd("notinbranch"), const))
#define UNARY(name) VECTOR float name##f(float); VECTOR double name(double);
#define BINARY(name) VECTOR float name##f(float, float); VECTOR double name(double, double);
UNARY(exp) UNARY(exp2) UNARY(log) UNARY(log2) BINARY(pow) BINARY(atan2)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
#endif

/* float32 has its own exponentials: the library's are slow on the -inf of a masked softmax. */
#define tile_exp exp
#define tile_exp2 exp2
#define ROUNDER 0x1.8p23f /* adding it leaves the nearest whole number in the low bits */

/* e^r * 2^n, for |r| <= ln(2) / 2 and rounded = n + ROUNDER */
INLINE float scaled_exp(float r, float rounded) {
    /* Taylor's series, in pairs of terms, which makes the chain of dependent steps short. */
    float square = r * r, high = FMAf(r, 1.f / 5040, 1.f / 720);
    float middle = FMAf(r, 1.f / 120, 1.f / 24), low = FMAf(r, 1.f / 6, .5f);
    float series = 1 + FMAf(FMAf(high, square * square, FMAf(middle, square, low)), square, r);
    /* In two steps, which reach both infinity and the subnormal numbers. */
    uint32_t biased = BITS(rounded) - BITS(ROUNDER) + 254, half = biased >> 1;
    return series * FLOAT(half << 23) * FLOAT((biased - half) << 23);
}

/* With masks, because a compiler turns a choice between constants into a branch. */
INLINE float chosen(_Bool is_first, float first, float second) {
    return FLOAT((BITS(first) & -(uint32_t)is_first) | (BITS(second) & ((uint32_t)is_first - 1)));
}

INLINE float tile_expf(float x) {
    float safe = chosen(x < -104.f, 0, chosen(x > 89.f, 89.f, x));
    float rounded = FMAf(safe, 1.44269504f, ROUNDER), n = rounded - ROUNDER;
    float r = FMAf(n, 1.90465430e-9f, FMAf(n, -0.693147182f, safe)); /* ln(2) in two parts */
    return chosen(x < -104.f, 0, scaled_exp(r, rounded));
}

INLINE float tile_exp2f(float x) {
    float safe = chosen(x < -151.f, 0, chosen(x > 129.f, 129.f, x)), rounded = safe + ROUNDER;
    return chosen(x < -151.f, 0, scaled_exp((safe - (rounded - ROUNDER)) * 0.693147182f, rounded));
}

INLINE float flushed(float x) { return chosen(fabsf(x) < 0x1p-126f, FLOAT(BITS(x) & 1u << 31), x); }

/* To nearest even, with the lowest `dropped` bits cleared. A NaN stays one. */
INLINE float shortened(float x, int dropped) {
    uint32_t bits = BITS(x), low = (1u << dropped) - 1;
    uint32_t nearest = bits + (low >> 1) + (bits >> dropped & 1);
    return FLOAT((x != x ? bits | 1u << 22 : nearest) & ~low);
}

INLINE float round_tfloat32(float x) { return shortened(x, 13); }
INLINE float round_bfloat16(float x) { return shortened(x, 16); }
INLINE float from_bfloat16(uint16_t bits) { return FLOAT((uint32_t)bits << 16); }
INLINE uint16_t to_bfloat16(float rounded) { return BITS(rounded) >> 16; }

INLINE float round_float16(float x) {
    /* Beside 0.5, a float's last bit is worth as much as a subnormal float16's. */
    float size = fabsf(x), nearest = chosen(size < 0x1p-14f, size + .5f - .5f, shortened(size, 13));
    return FLOAT(BITS(chosen(size >= 65520.f, INFINITY, nearest)) | (BITS(x) & 1u << 31));
}

INLINE float from_float16(uint16_t half) {
    uint32_t size = half & 0x7fff, normal = (size << 13) + ((size >= 0x7c00 ? 224u : 112u) << 23);
    float value = chosen(size < 0x400, (int32_t)size * 0x1p-24f, FLOAT(normal));
    return FLOAT(BITS(value) | (uint32_t)(half & 0x8000) << 16);
}

INLINE uint16_t to_float16(float rounded) {
    uint32_t size = BITS(rounded) & 0x7fffffff, small = BITS(FLOAT(size) + .5f) & 0x3ff;
    uint32_t normal = (size - ((size >= 0x7f800000 ? 224u : 112u) << 23)) >> 13;
    return BITS(chosen(size < 0x38800000, FLOAT(small), FLOAT(normal))) | (BITS(rounded) >> 31 << 15);
}

/* Rounded to odd, so that rounding it again to fewer bits is as good as rounding once. */
INLINE float narrowed(double x) {
    float nearest = x;
    return FLOAT((BITS(nearest) - (fabs(nearest) > fabs(x))) | (nearest != x));
}

/* Padding may put a zero under a division, so that gives 0 and does not trap. */
#define DIVISIONS(name)                                                                       \
    INLINE name##_t quotient_##name(name##_t x, name##_t y) {                                 \
        return y == 0 ? 0 : y < 0 && y == -1 ? -x : x / y;                                    \
    }                                                                                         \
    INLINE name##_t c_mod_##name(name##_t x, name##_t y) {                                    \
        return y == 0 ? 0 : x - quotient_##name(x, y) * y;                                    \
    }                                                                                         \
    INLINE name##_t floordiv_##name(name##_t x, name##_t y) {                                 \
        return quotient_##name(x, y) - ((c_mod_##name(x, y) != 0) & ((x < 0) != (y < 0)));    \
    }                                                                                         \
    INLINE name##_t cdiv_##name(name##_t x, name##_t y) {                                     \
        return quotient_##name(x, y) + ((c_mod_##name(x, y) != 0) & ((x < 0) == (y < 0)));    \
    }
DIVISIONS(int32) DIVISIONS(uint32) DIVISIONS(int64) DIVISIONS(uint64)
