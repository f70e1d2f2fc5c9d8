// The inner loops of the Lp distance: the only code that is compiled once for each kind of power.
#pragma once

#include <type_traits>

#include "picks.h"
#include "power.h"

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
template <class Power>
void add_quad(const Exponent& p, Quad quad, const Lanes* x, List inputs, Lanes* totals) {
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
template <class Power> void pull_quad(const Exponent& p, Quad quad, const Lanes* x, List inputs,
                                      const Lanes* pulls, Lanes* dx, Vec (*terms)[kWidth]) {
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

// The gathered route first gathers the vectors t that matter. These two need room for a batch past the end.
template <class Power> void add_gathered(const Exponent& p, Vec* begin, Vec* end, Vec* total) {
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

template <class Power> void slope_gathered(const Exponent& p, Vec* begin, Vec* end) {
  const Power power(p);
  EACH(i, kBatch - 1) end[i] = Vec{};
  for (; begin < end; begin += kBatch) {
    Batch t, slope;
    EACH(i, kBatch) t[i] = begin[i];
    power.slope(t, slope);
    EACH(i, kBatch) begin[i] = slope[i];
  }
}

// A batch holds all parts of kPlaces places, or one place takes kSteps batches.
constexpr int kPlaces = kBatch > kParts ? kBatch / kParts : 1, kSteps = kPlaces * kParts / kBatch;

// t[n] is part `(step * kBatch + n) % kParts` of entry `i + n / kParts`, and 0 past the last entry.
INLINE void listed_differences(const Lanes* x, Picks picks, Index i, int step, const Lanes& scale, Batch& t) {
  EACH(n, kBatch) t[n] = picks.difference(x, i + n / kParts, (step * kBatch + n) % kParts);
  if (kPlaces > 1 && __builtin_expect(i + kPlaces > picks.size, 0))
    EACH(n, kBatch)
      if (n >= kParts) t[n] = splat_int(int32_t(i + n / kParts - picks.size)) < 0 ? t[n] : Vec{};
  in_step(t);
  EACH(n, kBatch) t[n] *= scale[(step * kBatch + n) % kParts];
  in_step(t);
}

// total += sum |t|^p over the picks, where each lane has its own scale.
template <class Power>
void add_listed(const Exponent& p, const Lanes* x, const Picks& from, const Lanes& scales, Lanes& total) {
  const Power power(p);
  const Picks picks = from;
  const Lanes scale = scales;
  Batch sums[kSteps] = {}, t;
  for (Index i = 0; i < picks.size; i += kPlaces)
    EACH(step, kSteps) {
      listed_differences(x, picks, i, step, scale, t);
      power.add(t, sums[step]);
    }
  Lanes sum = total;
  EACH(step, kSteps)
    EACH(n, kBatch) sum[(step * kBatch + n) % kParts] += sums[step][n];
  EACH(part, kParts) total[part] = sum[part];
}

// dx[input] += slope * pull for each pick, and sums[entry] is that summed over the lanes.
// Either may be null. `sums` needs room for whole vectors. `far`: x and dx may have left the L2 cache.
template <class Power> void pull_listed(const Exponent& p, const Lanes* x, const Picks& from,
                                        const Lanes& scales, const Lanes& pulls, Lanes* dx, float* sums,
                                        bool far) {
  const Power power(p);
  const Picks picks = from;
  const Lanes scale = scales, pull = pulls;
  Batch t, slope;
  Vec terms[kWidth];  // past the last entry, old terms only add up to sums that nobody reads
  if (picks.size < kWidth)
    EACH(i, kWidth) terms[i] = pull[0];
  for (Index first = 0; first < picks.size; first += kWidth) {
    for (Index i = first, end = min(first + kWidth, picks.size); i < end; i += kPlaces)
      EACH(step, kSteps) {
        if (step == 0 && __builtin_expect(far, 0) && i + 3 * kPlaces <= picks.size)
          EACH(place, kPlaces) {
            const Index ahead = i + 2 * kPlaces + place;
            picks.of(x, ahead).prefetch_near(), picks.of(dx, ahead).prefetch_near();
          }
        listed_differences(x, picks, i, step, scale, t);
        power.slope(t, slope);
        constexpr int kHere = kBatch / kPlaces;
        const Vec* const pull_here = pull.part + step * kBatch;
        if (dx)
          EACH(place, kPlaces) {
            Vec* const to = picks.of(dx, i + place).part + step * kBatch;
            EACH(n, kHere) to[n] = fma(slope[place * kHere + n], pull_here[n], to[n]);
          }
        EACH(place, kPlaces) {
          const Vec* const here = slope + place * kHere;
          Vec sum = step ? fma(here[0], pull_here[0], terms[i - first + place]) : here[0] * pull_here[0];
          EACH(n, kHere - 1) sum = fma(here[n + 1], pull_here[n + 1], sum);
          terms[i - first + place] = sum;
        }
      }
    if (sums) store(sums + first, lane_sums(terms));
  }
}

struct Loops {
  Exponent p;
  // These two take any |t|. They are null for a power that needs each lane scaled by its largest distance.
  decltype(&lipnets::add_quad<RealPower>) add_quad;
  decltype(&lipnets::pull_quad<RealPower>) pull_quad;
  decltype(&lipnets::add_listed<RealPower>) add_listed;
  decltype(&lipnets::pull_listed<RealPower>) pull_listed;
  decltype(&lipnets::add_gathered<RealPower>) add_gathered;
  decltype(&lipnets::slope_gathered<RealPower>) slope_gathered;
  float gathered_share;  // measured: gathering is the faster route while at most this share of inputs may
                         // matter
};

template <class Power, class Gathered = Power> Loops plain_loops(float p) {
  return {{p, 0, {}, {}},           add_quad<Power>,
          pull_quad<Power>,         add_listed<Power>,
          pull_listed<Power>,       add_gathered<Gathered>,
          slope_gathered<Gathered>, std::is_same_v<Power, RealPower> ? 0.8f : 0.35f};
}

template <class Power> Loops fitted_loops(float p) {
  return {Power::fit(p),         nullptr, nullptr, add_listed<Power>, pull_listed<Power>, add_gathered<Power>,
          slope_gathered<Power>, 0.25f};
}

// Each fit has the fewest steps that keep a term's error within two thirds of (3e-6 + 4e-7 p) (|t|^p +
// 0.001), the tests' tolerance. Below 7 that takes more than log2 and exp2 do. From 2^14 on, the terms'
// rounding to float32, which the squarings multiply by about p / 2, would pass 0.1%.
Loops general_loops(float p) {
  if (p < 7 || p >= 0x1p14f)
    return p >= 2 && p == float(unsigned(p)) ? plain_loops<IntegerPower>(p) : plain_loops<RealPower>(p);
  if (p < 9) return fitted_loops<FittedPower<9, 1, 16>>(p);
  if (p < 12) return fitted_loops<FittedPower<7, 2, 11>>(p);
  if (p < 17) return fitted_loops<FittedPower<6, 2, 11>>(p);
  if (p < 32) return fitted_loops<FittedPower<5, 3, 9>>(p);
  return fitted_loops<FittedPower<4, 0, 8>>(p);
}

// The small powers of the rounded schedule can skip little, so they get unrolled chains.
template <unsigned P, unsigned... Others> Loops loops_among(float p) {
  if (p == P) return plain_loops<EvenPower<P>, IntegerPower>(p);
  if constexpr (sizeof...(Others) > 0) return loops_among<Others...>(p);
  else return general_loops(p);
}
Loops loops_for(float p) {
  if constexpr (kParts / kSlice > 4) return loops_among<8>(p);  // long to compile, and rarely run
  else return loops_among<8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64>(p);
}

}  // namespace
}  // namespace lipnets
