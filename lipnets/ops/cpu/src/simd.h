// Vectors of the widest kind that this translation unit is compiled for. All intrinsics live here.
#pragma once

#include <cstring>
#include <utility>

#include "kernels.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")
#define EACH(i, n) UNROLL for (int i = 0; i < (n); ++i)

namespace lipnets {
namespace {

#if defined(__AVX512F__)
constexpr int kWidth = 16;
#elif defined(__AVX2__)
constexpr int kWidth = 8;
#else
constexpr int kWidth = 4;
#endif
constexpr int kParts = kTile / kWidth;  // vectors across a tile

// The inner loops work on kTogether * kSlice vectors at once, to hide the latency of each.
constexpr int kTogether = 4;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kSlice = 2;
#else
constexpr int kSlice = 1;
#endif
constexpr int kBatch = kTogether * kSlice;

using Vec = float __attribute__((vector_size(4 * kWidth)));
using IntVec = int32_t __attribute__((vector_size(4 * kWidth)));
using LaneNumbers = std::make_integer_sequence<int, kWidth>;

constexpr float kInf = __builtin_inff();
constexpr float kNan = __builtin_nanf("");
constexpr int32_t kSignBit = INT32_MIN;

template <class T> INLINE T min(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T max(T a, T b) { return a > b ? a : b; }
INLINE Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
INLINE Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

INLINE Vec splat(float a) { return a - Vec{}; }
INLINE IntVec splat_int(int32_t a) { return a + IntVec{}; }
template <int... I> INLINE IntVec iota(std::integer_sequence<int, I...>) { return IntVec{I...}; }
INLINE Vec abs(Vec a) { return (Vec)((IntVec)a & ~kSignBit); }
INLINE void prefetch(const void* at) { __builtin_prefetch(at, 0, 2); }
INLINE Vec to_float(IntVec a) { return __builtin_convertvector(a, Vec); }

INLINE Vec load(const void* from) {
  Vec a;
  std::memcpy(&a, from, sizeof a);
  return a;
}
INLINE void store(void* to, Vec a) { std::memcpy(to, &a, sizeof a); }

// These two touch only the first n numbers, if n is below the width. The other lanes load as 0.
template <class Number> INLINE Vec load_first(const Number* from, Index n) {
  if (n >= kWidth) return load(from);
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << n) - 1, from);
#else
  Number lanes[kWidth] = {};
  for (Index i = 0; i < n; ++i) lanes[i] = from[i];
  return load(lanes);
#endif
}
INLINE void store_first(float* to, Vec a, Index n) {
  if (n >= kWidth) return store(to, a);
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << n) - 1, a);
#else
  for (Index i = 0; i < n; ++i) to[i] = a[i];
#endif
}

// `at_least` has a bit for each lane in which a >= b.
using Bits = uint16_t;
#if defined(__AVX512F__)
INLINE Vec min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
INLINE Vec max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE Bits at_least(Vec a, Vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }
#elif defined(__AVX2__)
INLINE Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
INLINE Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE Bits at_least(Vec a, Vec b) { return _mm256_movemask_ps((Vec)(a >= b)); }
#elif defined(__SSE2__)
INLINE Vec min(Vec a, Vec b) { return _mm_min_ps(a, b); }
INLINE Vec max(Vec a, Vec b) { return _mm_max_ps(a, b); }
INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
INLINE Bits at_least(Vec a, Vec b) { return _mm_movemask_ps((Vec)(a >= b)); }
#elif defined(__aarch64__)
INLINE Vec min(Vec a, Vec b) { return vminq_f32(a, b); }
INLINE Vec max(Vec a, Vec b) { return vmaxq_f32(a, b); }
INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
INLINE Bits at_least(Vec a, Vec b) { return vaddvq_s32((a >= b) & IntVec{1, 2, 4, 8}); }
#else
INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
INLINE Bits at_least(Vec a, Vec b) {
  const IntVec bits = (a >= b) & IntVec{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}
#endif
constexpr Bits kAllLanes = (1u << kWidth) - 1;

// The lesser of two numbers that are not both negative, whose bits then compare as integers do. On x86 that
// takes other execution units than `max`, so that a sorting network runs at twice the speed.
INLINE Vec min_by_bits(Vec a, Vec b) {
#if defined(__AVX512F__)
  return (Vec)_mm512_min_epi32((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
  return (Vec)_mm256_min_epi32((__m256i)a, (__m256i)b);
#else
  return min(a, b);
#endif
}

// max(largest, |a|), for a `largest` that is not negative. On x86 this too spares the multipliers' units.
INLINE Vec max_abs(Vec largest, Vec a) {
#if defined(__AVX512F__)
  return _mm512_range_ps(largest, a, 11);  // the greater magnitude, without its sign
#elif defined(__AVX2__)
  return (Vec)_mm256_max_epi32((__m256i)largest, (__m256i)abs(a));
#else
  return max(largest, abs(a));
#endif
}

// Makes the compiler finish these vectors here. GCC would otherwise lay out each one's chain of steps after
// the other's, and the processor does not look far enough ahead to overlap them.
template <int N> INLINE void in_step([[maybe_unused]] Vec (&vectors)[N]) {
#if defined(__SSE2__)
  EACH(i, N) asm volatile("" : "+v"(vectors[i]));
#endif
}

// a, brought into [-limit, limit].
INLINE Vec clamp(Vec a, Vec limit) {
#if defined(__AVX512F__)
  return _mm512_range_ps(a, limit, 2);  // the lesser magnitude, with the first one's sign
#else
  return (Vec)((IntVec)min_by_bits(abs(a), limit) | ((IntVec)a & kSignBit));
#endif
}

// a - floor(a), and m * 2^floor(a) for m in [1, 2] and a < 127.
#if defined(__AVX512F__)
INLINE Vec above_floor(Vec a) { return _mm512_reduce_ps(a, _MM_FROUND_TO_NEG_INF); }
INLINE Vec scale_by_floor(Vec m, Vec a) { return _mm512_scalef_ps(m, a); }
#else
INLINE IntVec clamped_floor(Vec a) {
  a = max(a, splat(-127));
  const IntVec whole = __builtin_convertvector(a, IntVec);
  return whole + (to_float(whole) > a);
}
INLINE Vec above_floor(Vec a) { return max(a, splat(-127)) - to_float(clamped_floor(a)); }
INLINE Vec scale_by_floor(Vec m, Vec a) { return m * (Vec)((clamped_floor(a) + 127) << 23); }
#endif

// Appends those of the consecutive `indices` whose bit is set, and returns the new end. Writes a whole
// vector.
#if defined(__AVX512F__)
INLINE int32_t* append_lanes(int32_t* end, IntVec indices, Bits bits) {
  store(end, (Vec)_mm512_maskz_compress_epi32(bits, (__m512i)indices));
  return end + __builtin_popcount(bits);
}
#else
struct SetLanes {
  int32_t steps[1 << kWidth][kWidth] = {};  // from lane i to the i-th lane that is set
  int32_t rank[1 << kWidth][kWidth] = {};   // of a lane among those that are set, or -1
  uint8_t count[1 << kWidth] = {};
  constexpr SetLanes() {
    for (int bits = 0; bits < 1 << kWidth; ++bits)
      for (int lane = 0; lane < kWidth; ++lane) {
        rank[bits][lane] = bits >> lane & 1 ? count[bits] : -1;
        if (bits >> lane & 1) steps[bits][count[bits]] = lane - count[bits], ++count[bits];
      }
  }
};
alignas(64) constexpr SetLanes kSetLanes;
INLINE int32_t* append_lanes(int32_t* end, IntVec indices, Bits bits) {
  store(end, (Vec)(indices + (IntVec)load(kSetLanes.steps[bits])));
  return end + kSetLanes.count[bits];
}
INLINE Vec permuted(Vec a, IntVec from) {
#if defined(__AVX2__)
  return _mm256_permutevar8x32_ps(a, (__m256i)from);
#else
  const IntVec words = (IntVec)a;
  return (Vec)IntVec{words[from[0]], words[from[1]], words[from[2]], words[from[3]]};
#endif
}
#endif

// The lanes whose bits are set, moved to the front.
INLINE Vec chosen_lanes(Vec a, Bits bits) {
#if defined(__AVX512F__)
  return _mm512_maskz_compress_ps(bits, a);
#else
  return permuted(a, iota(LaneNumbers{}) + (IntVec)load(kSetLanes.steps[bits]));
#endif
}

// Consecutive lanes of `values` in the lanes whose bits are set, and 0 in the others.
INLINE Vec spread(Vec values, Bits bits) {
#if defined(__AVX512F__)
  return _mm512_maskz_expand_ps(bits, values);
#else
  const IntVec from = (IntVec)load(kSetLanes.rank[bits]);
  return from < 0 ? Vec{} : permuted(values, from & (kWidth - 1));
#endif
}

// Lane i of the result is lane I_i of a and b, laid end to end.
template <int... I> INLINE Vec shuffle(Vec a, Vec b) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, I...);
#else
  return __builtin_shuffle(a, b, IntVec{I...});
#endif
}

// Cuts a and b into runs of S lanes, and alternates the even (0) or odd (1) runs of a with those of b.
template <int S, int OfA, int OfB, int... I>
INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, I...>) {
  return shuffle<(I & S ? I + kWidth - S + OfB * S : I + OfA * S)...>(a, b);
}
template <int S> INLINE Vec even_runs(Vec a, Vec b) { return interleave<S, 0, 0>(a, b, LaneNumbers{}); }
template <int S> INLINE Vec odd_runs(Vec a, Vec b) { return interleave<S, 1, 1>(a, b, LaneNumbers{}); }
#if defined(__AVX512F__)  // GCC would take a general permutation of two vectors, which is twice as slow
template <> INLINE Vec even_runs<1>(Vec a, Vec b) { return _mm512_mask_moveldup_ps(a, 0xaaaa, b); }
template <> INLINE Vec odd_runs<1>(Vec a, Vec b) { return _mm512_mask_movehdup_ps(b, 0x5555, a); }
template <> INLINE Vec even_runs<4>(Vec a, Vec b) { return _mm512_mask_shuffle_f32x4(a, 0xf0f0, b, b, 0xa0); }
template <> INLINE Vec odd_runs<4>(Vec a, Vec b) { return _mm512_mask_shuffle_f32x4(b, 0x0f0f, a, a, 0xf5); }
#endif

template <int S = 1> INLINE void transpose(Vec (&rows)[kWidth]) {
  if constexpr (S < kWidth) {
    EACH(i, kWidth) {
      if (i & S) continue;
      const Vec a = rows[i], b = rows[i + S];
      rows[i] = even_runs<S>(a, b), rows[i + S] = odd_runs<S>(a, b);
    }
    transpose<2 * S>(rows);
  }
}

// Adds each run of S lanes to its neighbour: a's sums in the even runs, and b's in the odd ones.
template <int S> INLINE Vec add_runs(Vec a, Vec b) {
  if constexpr (kWidth > 4 && (S == 2 || S == kWidth / 2))  // a blend, and one shuffle instead of two
    return interleave<S, 0, 1>(a, b, LaneNumbers{}) + interleave<S, 1, 0>(a, b, LaneNumbers{});
  else return even_runs<S>(a, b) + odd_runs<S>(a, b);
}

// The last size of runs is added most often, so the cheap ones go last.
template <int S, int... Rest> INLINE Vec add_rows(const Vec* rows) {
  if constexpr (sizeof...(Rest) == 0) return add_runs<S>(rows[0], rows[S]);
  else if constexpr (S >= kWidth) return add_rows<Rest...>(rows);
  else return add_runs<S>(add_rows<Rest...>(rows), add_rows<Rest...>(rows + S));
}

// Lane i of the result is the sum of the lanes of rows[i].
INLINE Vec lane_sums(const Vec* rows) { return add_rows<1, 4, 8, 2>(rows); }

template <int S = 1> INLINE float smallest_lane(Vec a) {
  if constexpr (S == kWidth) return a[0];
  else return smallest_lane<2 * S>(min(a, odd_runs<S>(a, a)));
}
INLINE float largest_lane(Vec a) { return -smallest_lane(-a); }

// One number for each sample of a tile.
struct Lanes {
  Vec part[kParts];

  static INLINE Lanes all(float a) {
    Lanes lanes;
    UNROLL for (Vec& v : lanes.part) v = splat(a);
    return lanes;
  }
  INLINE Vec& operator[](int i) { return part[i]; }
  INLINE const Vec& operator[](int i) const { return part[i]; }
  INLINE void prefetch_near() const {
    EACH(line, 2) __builtin_prefetch(part + line * kParts / 2, 0, 3);
  }
  INLINE float smallest() const {
    Vec a = part[0];
    UNROLL for (int i = 1; i < kParts; ++i) a = min(a, part[i]);
    return smallest_lane(a);
  }
};

}  // namespace
}  // namespace lipnets
