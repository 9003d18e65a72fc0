/* Work on 64 elements at a time, with a bit of a word for each. */
#ifndef WEAVE_SORTING_WORDS_H
#define WEAVE_SORTING_WORDS_H

#include <string.h>

#include "sorting/passes.h"

#ifdef __x86_64__
#include <immintrin.h>

#define WIDE_BELOW(T, vector, load, splat, compare)                                                \
    for (unsigned at = 0; at < 64; at += 64 / sizeof(T)) {                                         \
        vector a = load((const T *)data + at), b = splat(*(const T *)pivot);                       \
        word |= (uint64_t)(compare) << at;                                                         \
    }                                                                                              \
    break
#define WIDE_INTEGERS_BELOW(bits, sign)                                                            \
    WIDE_BELOW(int##bits##_t, __m512i, _mm512_loadu_si512, _mm512_set1_epi##bits,                  \
               _mm512_cmplt_ep##sign##bits##_mask(a, b))

WIDE static inline uint64_t wide_below(element type, const void *data, const void *pivot) {
    uint64_t word = 0;
    switch (type) {
    case I8:
        WIDE_INTEGERS_BELOW(8, i);
    case I16:
        WIDE_INTEGERS_BELOW(16, i);
    case I32:
        WIDE_INTEGERS_BELOW(32, i);
    case I64:
        WIDE_INTEGERS_BELOW(64, i);
    case U8:
        WIDE_INTEGERS_BELOW(8, u);
    case U16:
        WIDE_INTEGERS_BELOW(16, u);
    case U32:
        WIDE_INTEGERS_BELOW(32, u);
    case U64:
        WIDE_INTEGERS_BELOW(64, u);
    case F32:
        WIDE_BELOW(float, __m512, _mm512_loadu_ps, _mm512_set1_ps,
                   _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ));
    case F64:
        WIDE_BELOW(double, __m512d, _mm512_loadu_pd, _mm512_set1_pd,
                   _mm512_cmp_pd_mask(a, b, _CMP_LT_OQ));
    }
    return word;
}

WIDE static inline uint64_t wide_nonzero(const void *bytes) {
    __m512i loaded = _mm512_loadu_si512(bytes);
    return _mm512_test_epi8_mask(loaded, loaded);
}

/* Compressing in a register and then storing is quicker than one instruction for both. */
#define WIDE_COPY(bits, load)                                                                      \
    for (int at = 0; at < 64; at += 512 / bits) {                                                  \
        unsigned chosen = word >> at & ((1u << 512 / bits) - 1);                                   \
        int count = __builtin_popcount(chosen);                                                    \
        __m512i packed = _mm512_maskz_compress_epi##bits(chosen, load);                            \
        _mm512_mask_storeu_epi##bits(to, (1u << count) - 1, packed);                               \
        to += count * (bits / 8);                                                                  \
    }

WIDE static inline char *wide_copy(char *to, const char *from, uint64_t word, int64_t width) {
    if (width == 4) {
        WIDE_COPY(32, _mm512_maskz_loadu_epi32(chosen, from + 4 * at))
    } else {
        WIDE_COPY(64, _mm512_maskz_loadu_epi64(chosen, from + 8 * at))
    }
    return to;
}

WIDE static inline char *wide_number(char *to, int64_t first, uint64_t word) {
    __m512i lanes = _mm512_add_epi64(_mm512_set1_epi64(first), (__m512i){0, 1, 2, 3, 4, 5, 6, 7});
    WIDE_COPY(64, _mm512_add_epi64(lanes, _mm512_set1_epi64(at)))
    return to;
}

/* With fewer bits than this, taking them one by one is quicker. */
#define DENSE(word) (__builtin_popcountll(word) > 6)
#define IF_WIDE(condition, result)                                                                 \
    if (wide && (condition))                                                                       \
    return result
#else
#define IF_WIDE(condition, result) (void)wide
#endif

INLINE uint64_t word_nonzero(const void *data, bool wide) {
    IF_WIDE(true, wide_nonzero(data));
    uint64_t word = 0;
#ifdef __x86_64__
    for (int part = 0; part < 4; part++) {
        __m128i zeros = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)data + part), (__m128i){0});
        word |= (uint64_t)_mm_movemask_epi8(zeros) << 16 * part;
    }
    return ~word;
#else
    const uint64_t low = 0x7f7f7f7f7f7f7f7f;
    for (int part = 0; part < 8; part++) {
        uint64_t bytes;
        memcpy(&bytes, (const char *)data + 8 * part, 8);
        if (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)
            bytes = __builtin_bswap64(bytes);
        uint64_t tops = (((bytes & low) + low) | bytes) & ~low;
        word |= tops * 0x0002040810204081 >> 56 << 8 * part; /* gathers the eight top bits */
    }
    return word;
#endif
}

#define BELOW(type, T)                                                                             \
    case type:                                                                                     \
        for (int at = 0; at < 64; at++)                                                            \
            flags[at] = ((const T *)data)[at] < *(const T *)pivot;                                 \
        break

INLINE uint64_t word_below(element type, const void *data, const void *pivot, bool wide) {
    IF_WIDE(true, wide_below(type, data, pivot));
    uint8_t flags[64];
    switch (type) {
        BELOW(I8, int8_t);
        BELOW(I16, int16_t);
        BELOW(I32, int32_t);
        BELOW(I64, int64_t);
        BELOW(U8, uint8_t);
        BELOW(U16, uint16_t);
        BELOW(U32, uint32_t);
        BELOW(U64, uint64_t);
        BELOW(F32, float);
        BELOW(F64, double);
    default:
        __builtin_unreachable();
    }
    return word_nonzero(flags, false);
}

INLINE bool has_negative_zero(element type, const char *data) {
    uint32_t found32 = 0, bits32;
    uint64_t found64 = 0, bits64;
    for (int at = 0; type == F32 && at < 64; at++) {
        memcpy(&bits32, data + 4 * at, 4);
        found32 |= bits32 & ~(bits32 - 1); /* the lowest set bit */
    }
    for (int at = 0; type == F64 && at < 64; at++) {
        memcpy(&bits64, data + 8 * at, 8);
        found64 |= bits64 & ~(bits64 - 1);
    }
    return found32 >> 31 | found64 >> 63;
}

#define EACH_BIT(word, bit)                                                                        \
    for (int64_t bit; word && (bit = __builtin_ctzll(word), true); word &= word - 1)
#define COPY_EACH(width)                                                                           \
    EACH_BIT(word, bit) {                                                                          \
        to = (char *)memcpy(to, from + bit * stride, width) + width;                               \
    }                                                                                              \
    return to

/* Copies the chosen items of `width` bytes. Touches no others, and returns the new `to`. */
INLINE char *word_copy(char *to, const char *from, uint64_t word, int64_t width, int64_t stride,
                       bool wide) {
    if (word == UINT64_MAX && stride == width)
        return (char *)memcpy(to, from, 64 * width) + 64 * width;
    IF_WIDE(stride == width && (width == 4 || width == 8) && DENSE(word),
            wide_copy(to, from, word, width));
    switch (width) {
    case 1:
        COPY_EACH(1);
    case 2:
        COPY_EACH(2);
    case 4:
        COPY_EACH(4);
    case 8:
        COPY_EACH(8);
    case 16:
        COPY_EACH(16);
    default:
        COPY_EACH(width);
    }
}

/* Writes `first` plus the place of each set bit, as int64. */
INLINE char *word_number(char *to, int64_t first, uint64_t word, bool wide) {
    IF_WIDE(DENSE(word), wide_number(to, first, word));
    EACH_BIT(word, bit) {
        to = (char *)memcpy(to, &(int64_t){first + bit}, 8) + 8;
    }
    return to;
}

#endif
