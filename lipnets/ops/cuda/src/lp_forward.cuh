// The Lp distance at a finite p. With s = sum |t|^p, the output is s^(1/p) / scale, and its slope is
// sign(t) |t|^(p - 1) times the factor s^(1/p - 1). A warp computes one neuron for one tile.
#pragma once

#include "power.cuh"

namespace lipnets::cuda {

// A batch as launches.py arranges it. A short tile repeats its last sample.
struct Tiles {
  const float* x;       // [tiles, d_in + 1, kTile], finite; the last row is 0
  const float* ranges;  // [tiles, d_in padded to whole chunks, 2]
};

DEVICE int whole_chunks(int size) { return ceil_div(size, kChunk) * kChunk; }

// Distances below this share of a norm may be left out: all n together change it by under 2^-22 of itself,
// and its gradient by under p 2^-22 in L1 norm. The last factor covers the rounding of the cutoff.
DEVICE float negligible_share(float p, int n) {
  return fast_exp2((fminf(fast_log2(p / n), 0) - 22) / (p - 1)) * (1 - 0x1p-20f);
}

DEVICE float least(float value) {
  EACH(step, 5) value = fminf(value, __shfl_xor_sync(kAllLanes, value, 1 << step));
  return value;
}

// The distances between one neuron and one tile. Results are for each lane's own sample.
class Neuron {
 public:
  DEVICE Neuron(const Tiles& tiles, int tile, const float* w, int d_in)
      : x_(tiles.x + Offset(tile) * (d_in + 1) * kTile),
        ranges_(tiles.ranges + (Offset(tile) * whole_chunks(d_in) + lane()) * 2),
        w_(w + lane()),
        d_in_(d_in),
        list_(shared<HitList[kLpWarps]>()[threadIdx.x / kWarp]) {}

  // The largest distance among 32 promising inputs: each lane's one with the highest bound.
  DEVICE float guess_largest() const {
    float highest = 0;
    int best = -1;
    each_chunk([&](int first, const auto&, const auto& bounds) {
      EACH(i, kHeld) if (bounds[i] > highest) highest = bounds[i], best = first + i * kWarp;
    });
    list_[lane()] = best < 0 ? Hit{d_in_, 0} : Hit{best + lane(), w_[best]};
    __syncwarp();
    Share largest = {};
    raise(kWarp, largest);
    return fold(largest, fmaxf);
  }

  DEVICE float find_largest(float guess) const {
    Share largest = {};
    each_list(least(guess), [&](int count) { raise(count, largest); });
    return fmaxf(guess, fold(largest, fmaxf));
  }

  template <class Power>
  DEVICE float sum_powers(const Power& power, float scale, float cutoff) const {
    Share scales, sums = {};
    spread(scale, scales);
    each_list(cutoff, [&](int count) {
      Share part = {};  // a long running sum would lose its small terms
      each_difference(count, [&](const Share& d) { power.add(d, scales, part); });
      EACH(i, kShare) sums[i] += part[i];
    });
    return fold_sum(sums);
  }

 private:
  template <class Use>
  DEVICE void each_chunk(Use use) const {
#pragma unroll 1
    for (int first = 0; first < d_in_; first += kChunk) {
      const float *weights = w_ + first, *ranges = ranges_ + 2 * Offset(first);
      float w[kHeld], bounds[kHeld];
      if (first + kChunk <= d_in_) {
        EACH(i, kHeld) w[i] = weights[i * kWarp];
      } else {
        EACH(i, kHeld) w[i] = first + i * kWarp + lane() < d_in_ ? weights[i * kWarp] : 0;
      }
      EACH(i, kHeld) bounds[i] = reach(load<2>(ranges + 2 * i * kWarp), w[i]);
      use(first, w, bounds);
    }
  }

  template <class Use>
  DEVICE void each_list(float cutoff, Use use) const {
    each_chunk([&](int first, const auto& w, const auto& bounds) {
      Candidate held[kHeld];
      EACH(i, kHeld) held[i] = {w[i], bounds[i], cutoff};
      use(list_hits(list_, first, held, d_in_));
    });
  }

  template <class Use>
  DEVICE void each_difference(int count, Use use) const {
    visit_hits(list_, count, [&](const Hit hit) {
      Share d;
      x_.read(hit.row, d);
      EACH(i, kShare) d[i] -= hit.w;
      use(d);
    });
  }

  DEVICE void raise(int count, Share& largest) const {
    each_difference(count, [&](const Share& d) { EACH(i, kShare) largest[i] = fmaxf(largest[i], fabsf(d[i])); });
  }

  const Rows x_;
  const float *ranges_, *w_;
  const int d_in_;
  HitList& list_;
};

// Saves `scales` and `factors` as [tiles, d_out + 1, kTile], and `cutoffs` as [tiles, d_out padded to whole chunks].
DEVICE void lp_forward(const Layer& layer, const Tiles& tiles, float p, float* y, float* scales, float* factors,
                       float* cutoffs) {
  // Consecutive blocks read nearly the same weights, which then come from the L2 cache.
  const int count = count_tiles(layer), index = blockIdx.x % count;
  const Tile tile = nth_tile(layer, index);
  const int row = kept_index(layer.out, tile, blockIdx.x / count * kLpWarps + threadIdx.x / kWarp);
  if (row < 0) return;
  const Neuron neuron(tiles, index, layer.w + Offset(row) * layer.in.size, layer.in.size);
  const float negligible = negligible_share(p, layer.in.kept);

  // A guess at the largest distance scales the powers well enough, unless the sum says otherwise.
  float largest = neuron.guess_largest(), scale, sum;
#pragma unroll 1
  for (bool exact = p >= 256;; exact = true) {
    if (exact) largest = neuron.find_largest(largest);
    scale = scale_for(largest);
    const float cutoff = negligible * least(largest);
    with_power(p, [&](const auto power) { sum = neuron.sum_powers(power, scale, cutoff); });
    if (exact || __all_sync(kAllLanes, scale > 0 && sum <= layer.in.kept * fast_exp2(fminf(p, 40)))) break;
  }

  const float root = scale > 0 ? powf(sum, 1 / p) : 0, norm = scale > 0 ? root / scale : 0;
  const Offset saved = (Offset(index) * (layer.out.size + 1) + row) * kTile + own_sample();
  scales[saved] = scale, factors[saved] = scale > 0 ? root / sum : 0;
  const float cutoff = negligible * least(norm);
  if (lane() == 0) cutoffs[Offset(index) * whole_chunks(layer.out.size) + row] = cutoff;
  if (own_sample() >= tile.rows) return;
  const int sample = tile.first + own_sample();
  const float poison = __ldg(layer.poison + sample) + __ldg(layer.poison + layer.batch + row);
  y[Offset(sample) * layer.out.size + row] = norm + poison;
}

}  // namespace lipnets::cuda
