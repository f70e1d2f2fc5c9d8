// The inner loops of the Lp distance: the only code that is compiled once for each kind of power.
#pragma once

#include <type_traits>

#include "power.h"
#include "tile.h"

namespace lipnets {
namespace {

// Four neurons that visit every kept input together, sharing each load of x and each update of dx.
// A neuron's scale is a power of two, so that `x * scale + shift` rounds just like `x - w`.
struct Quad {
  float scale[kTogether];
  float* shift[kTogether];  // -w * scale, by input

  void set(int n, const float* w, Index size, float new_scale) {
    scale[n] = new_scale;
    float* const to = shift[n];
    for (Index j = 0; j < size; j += kWidth) store(to + j, load_first(w + j, size - j) * -new_scale);
  }

  // t[n * kSlice + s] is neuron n in part `first + s`.
  INLINE void differences(const Lanes* x, Index j, int first, Batch& t) const {
    EACH(n, kTogether)
      EACH(s, kSlice) t[n * kSlice + s] = fma(x[j][first + s], splat(scale[n]), splat(shift[n][j]));
  }
};

// totals[n] += sum |t|^p over the inputs.
template <class Power> void add_dense(float p, Quad quad, const Lanes* x, List inputs, Lanes* totals) {
  const Power power(p);
  Batch sums[kParts / kSlice] = {};
  for (Index i = 0; i < inputs.size; ++i) {
    EACH(slice, kParts / kSlice) {
      Batch t;
      quad.differences(x, inputs.index[i], slice * kSlice, t);
      power.add(t, sums[slice]);
    }
  }
  EACH(n, kTogether)
    EACH(part, kParts) totals[n][part] += sums[part / kSlice][n * kSlice + part % kSlice];
}

// For up to kWidth inputs j: dx[j] += sum_n slope * pull[n], and terms[n][i] = slope * pull[n], summed over
// the parts. Either may be null.
template <class Power> void pull_dense(float p, Quad quad, const Lanes* x, List inputs, const Lanes* pulls,
                                       Lanes* dx, Vec (*terms)[kWidth]) {
  const Power power(p);
  Lanes pull[kTogether];
  EACH(n, kTogether)
    EACH(part, kParts) pull[n][part] = pulls[n][part];
  for (Index i = 0; i < inputs.size; ++i) {
    const Index j = inputs.index[i];
    EACH(slice, kParts / kSlice) {
      const int first = slice * kSlice;
      Batch t, slope;
      quad.differences(x, j, first, t);
      power.slope(t, slope);
      if (dx)
        EACH(s, kSlice) {
          Vec sum = dx[j][first + s];
          EACH(n, kTogether) sum = fma(slope[n * kSlice + s], pull[n][first + s], sum);
          dx[j][first + s] = sum;
        }
      if (terms)
        EACH(n, kTogether) {
          Vec sum =
              first ? fma(slope[n * kSlice], pull[n][first], terms[n][i]) : slope[n * kSlice] * pull[n][0];
          EACH(s, kSlice - 1) sum = fma(slope[n * kSlice + s + 1], pull[n][first + s + 1], sum);
          terms[n][i] = sum;
        }
    }
  }
}

// The sparse route first gathers the vectors t that matter. These two need room for a batch past the end.
template <class Power> void add_gathered(float p, Vec* begin, Vec* end, Vec* total) {
  const Power power(p);
  Batch sums = {};
  EACH(i, kBatch - 1) end[i] = Vec{};
  for (; begin < end; begin += kBatch) {
    Batch t;
    EACH(i, kBatch) t[i] = begin[i];
    power.add(t, sums);
  }
  EACH(i, kBatch / 2) sums[i] += sums[i + kBatch / 2];
  EACH(i, kBatch / 2) *total += sums[i];
}

template <class Power> void slope_gathered(float p, Vec* begin, Vec* end) {
  const Power power(p);
  EACH(i, kBatch - 1) end[i] = Vec{};
  for (; begin < end; begin += kBatch) {
    Batch t, slope;
    EACH(i, kBatch) t[i] = begin[i];
    power.slope(t, slope);
    EACH(i, kBatch) begin[i] = slope[i];
  }
}

struct Loops {
  decltype(&lipnets::add_dense<RealPower>) add_dense;
  decltype(&lipnets::pull_dense<RealPower>) pull_dense;
  decltype(&lipnets::add_gathered<RealPower>) add_gathered;
  decltype(&lipnets::slope_gathered<RealPower>) slope_gathered;
  float dense_share;  // the dense route is the faster one when more than this share of inputs may matter
};

template <class Dense, class Sparse = IntegerPower>
constexpr Loops kLoops = {add_dense<Dense>, pull_dense<Dense>, add_gathered<Sparse>, slope_gathered<Sparse>,
                          std::is_same_v<Dense, RealPower> ? 0.8f : 0.35f};

// The small powers of the rounded schedule can skip little, so they get dense loops of their own.
template <unsigned... P> Loops loops_among(float p) {
  Loops loops = p >= 2 && p == float(unsigned(p)) ? kLoops<IntegerPower> : kLoops<RealPower, RealPower>;
  ((loops = p == P ? kLoops<EvenPower<P>> : loops), ...);
  return loops;
}
Loops loops_for(float p) {
  if constexpr (kParts / kSlice > 4) return loops_among<8>(p);  // long to compile, and rarely run
  else return loops_among<8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64>(p);
}

}  // namespace
}  // namespace lipnets
