// Powers of a batch of vectors, taken step by step so that the steps of different vectors overlap.
// Each class has
//   add(t, sums):     sums += |t|^p
//   slope(t, slopes): slopes = sign(t) |t|^(p - 1), and 0 at t = 0
#pragma once

#include <math.h>

#include "simd.h"

namespace lipnets {
namespace {

using Batch = Vec[kBatch];

// What the classes below are made from, once for each call.
struct Exponent {
  static constexpr int kMostTerms = 9;
  float p;
  int squarings;  // this and the polynomials are FittedPower's
  float value[kMostTerms], slope[kMostTerms];
};

template <int N, int Terms>
INLINE void polynomial(const float (&terms)[Terms], const Vec (&x)[N], Vec (&sum)[N]) {
  EACH(i, N) sum[i] = splat(terms[0]);
  EACH(term, Terms - 1)
    EACH(i, N) sum[i] = fma(sum[i], x[i], splat(terms[term + 1]));
}

// log2 |a|, with a relative error of 2e-7: a minimax polynomial on a mantissa in [sqrt(1/2), sqrt(2)).
template <int N> INLINE void log2(const Vec (&a)[N], Vec (&result)[N]) {
  constexpr int32_t kRootHalf = 0x3f3504f3;
  constexpr float kTerms[] = {-0.145811516f, 0.234042296f, -0.248876889f, 0.28709871f,
                              -0.360239639f, 0.480923242f, -0.721352788f, 1.44269496f};
  Vec f[N], exponent[N];
  EACH(i, N) {
    const IntVec shifted = (IntVec)abs(a[i]) - kRootHalf;
    f[i] = (Vec)((shifted & 0x7fffff) + kRootHalf) - 1.0f, exponent[i] = to_float(shifted >> 23);
  }
  polynomial(kTerms, f, result);
  EACH(i, N) result[i] = fma(result[i], f[i], exponent[i]);
}

// |a|^p, for results below 2^127. An a of 0 counts as 2^-127.
template <int N> INLINE void real_power(const Vec (&a)[N], float p, Vec (&result)[N]) {
  constexpr float kExp2Terms[] = {0.00186713011f, 0.00901703022f, 0.0557999132f,
                                  0.24016445f,    0.693151312f,   1};
  Vec exponent[N], fraction[N];
  log2(a, exponent);
  EACH(i, N) exponent[i] *= p, fraction[i] = above_floor(exponent[i]);
  polynomial(kExp2Terms, fraction, result);
  EACH(i, N) result[i] = scale_by_floor(result[i], exponent[i]);
}

// t^n for n >= 1, by squaring and multiplying from the highest bit down.
INLINE void raise(const Batch& t, unsigned n, Batch& power) {
  EACH(i, kBatch) power[i] = t[i];
  for (unsigned bit = 0x40000000u >> __builtin_clz(n); bit; bit >>= 1) {
    EACH(i, kBatch) power[i] *= power[i];
    if (n & bit)
      EACH(i, kBatch) power[i] *= t[i];
  }
}

// The same for a constant, which also finds the shorter chains through t^3.
template <unsigned n> INLINE void raise(const Batch& t, Batch& power) {
  if constexpr (n == 1) {
    EACH(i, kBatch) power[i] = t[i];
  } else if constexpr (n % 2 == 0) {
    raise<n / 2>(t, power);
    EACH(i, kBatch) power[i] *= power[i];
  } else if constexpr (n % 3 == 0 && n > 3) {
    Batch cube;
    raise<3>(t, cube), raise<n / 3>(cube, power);
  } else {
    raise<n - 1>(t, power);
    EACH(i, kBatch) power[i] *= t[i];
  }
  if constexpr (n > 1) in_step(power);
}

template <unsigned P> struct EvenPower {
  explicit EvenPower(const Exponent&) {}
  INLINE void add(const Batch& t, Batch& sums) const {
    Batch root;
    raise<P / 2>(t, root);
    EACH(i, kBatch) sums[i] = fma(root[i], root[i], sums[i]);
  }
  INLINE void slope(const Batch& t, Batch& slopes) const { raise<P - 1>(t, slopes); }
};

struct IntegerPower {
  unsigned p;  // at least 2
  explicit IntegerPower(const Exponent& exponent) : p(unsigned(exponent.p)) {}
  INLINE void add(const Batch& t, Batch& sums) const {
    Batch root;
    raise(t, p / 2, root);
    if (p % 2)
      EACH(i, kBatch) sums[i] = fma(root[i] * abs(t[i]), root[i], sums[i]);
    else
      EACH(i, kBatch) sums[i] = fma(root[i], root[i], sums[i]);
  }
  INLINE void slope(const Batch& t, Batch& slopes) const {
    raise(t, p - 1 - p % 2, slopes);
    if (p % 2)
      EACH(i, kBatch) slopes[i] *= abs(t[i]);
  }
};

struct RealPower {
  float p;
  explicit RealPower(const Exponent& exponent) : p(exponent.p) {}
  INLINE void add(const Batch& t, Batch& sums) const {
    Batch power;
    real_power(t, p - 1, power);
    EACH(i, kBatch) sums[i] = fma(power[i], abs(t[i]), sums[i]);
  }
  INLINE void slope(const Batch& t, Batch& slopes) const {
    real_power(t, p - 1, slopes);
    EACH(i, kBatch) slopes[i] = t[i] != 0 ? (Vec)((IntVec)slopes[i] | ((IntVec)t[i] & kSignBit)) : Vec{};
  }
};

// The polynomial that equals t^a at the Chebyshev points of [from, 1], highest term first.
void interpolate(double a, double from, int count, float* terms) {
  double nodes[Exponent::kMostTerms], differences[Exponent::kMostTerms], sum[Exponent::kMostTerms] = {};
  for (int i = 0; i < count; ++i) {
    nodes[i] = (1 + from) / 2 + (1 - from) / 2 * cos(M_PI * (i + 0.5) / count);
    differences[i] = pow(nodes[i], a);
  }
  for (int step = 1; step < count; ++step)
    for (int i = count - 1; i >= step; --i)
      differences[i] = (differences[i] - differences[i - 1]) / (nodes[i] - nodes[i - step]);
  for (int i = count - 1; i >= 0; --i)  // sum = sum * (t - node) + difference
    for (int term = 0; term < count; ++term)
      sum[term] = (term + 1 < count ? sum[term + 1] : differences[i]) - nodes[i] * sum[term];
  for (int term = 0; term < count; ++term) terms[term] = float(sum[term]);
}

// Any p, for |t| <= 1, at about the cost of an integer one: a short polynomial for |t|^(p / 2^s), squared s
// times. It is fitted where |t|^p is above e^-Depth. Below that it need only stay small, and the squarings
// see to that. `Squarings` is s, or 0 if only the Exponent knows it.
template <int Terms, int Squarings, int Depth> struct FittedPower {
  const Exponent exponent;  // a copy, which no store can alias
  explicit FittedPower(const Exponent& exponent) : exponent(exponent) {}

  static Exponent fit(float p) {
    // p / 2^s is then in [1.5, 3). Nearer to 4, a cubic that fits near 1 would reach -1 at 0.
    Exponent fitted = {p, Squarings ? Squarings : ilogbf(p / 1.5f), {}, {}};
    const double from = exp(-Depth / double(p));
    interpolate(ldexp(p, -fitted.squarings), from, Terms, fitted.value);
    interpolate(ldexp(p - 1.0, -fitted.squarings), from, Terms, fitted.slope);
    return fitted;
  }

  // All but the last squaring.
  INLINE void root(const float* terms, const Batch& t, Batch& result) const {
    EACH(i, kBatch) result[i] = splat(terms[0]);
    EACH(term, Terms - 1) {
      EACH(i, kBatch) result[i] = fma(result[i], abs(t[i]), splat(terms[term + 1]));
      in_step(result);
    }
    EACH(squaring, (Squarings ? Squarings : 4) - 1) {
      EACH(i, kBatch) result[i] *= result[i];
      in_step(result);
    }
    for (int squaring = 4; !Squarings && squaring < exponent.squarings; ++squaring)
      EACH(i, kBatch) result[i] *= result[i];
  }
  INLINE void add(const Batch& t, Batch& sums) const {
    Batch half;
    root(exponent.value, t, half);
    EACH(i, kBatch) sums[i] = fma(half[i], half[i], sums[i]);
  }
  // The slope is at most |t|, so one clamp gives it the sign of t, and makes it exactly 0 at t = 0.
  INLINE void slope(const Batch& t, Batch& slopes) const {
    root(exponent.slope, t, slopes);
    EACH(i, kBatch) slopes[i] = clamp(t[i], slopes[i] * slopes[i]);
  }
};

}  // namespace
}  // namespace lipnets
