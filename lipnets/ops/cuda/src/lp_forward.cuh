// The Lp distance at a finite p. With s = sum |t|^p, the output is s^(1/p) / scale, and its slope is
// sign(t) |t|^(p - 1) times the factor s^(1/p - 1). A warp computes one neuron for one tile.
#pragma once

#include "power.cuh"

namespace lipnets::cuda {

DEVICE int whole_chunks(int size) { return ceil_div(size, kChunk) * kChunk; }

// A batch as tiles.py arranges it. A short tile repeats its last sample.
struct Tiles {
  const float* x;       // [tiles, d_in + 1, kTile], finite; the last row is 0
  const float* ranges;  // [tiles, d_in padded to whole chunks, 2]

  DEVICE const float* rows(int tile, int d_in) const { return x + Offset(tile) * (d_in + 1) * kTile; }

  DEVICE const float* range(int tile, int d_in, int input) const {
    return ranges + (Offset(tile) * whole_chunks(d_in) + input) * 2;
  }
};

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
template <bool Sparse>
class Neuron {
  static constexpr int kOwn = Sparse ? kSparseHeld : kHeld;
  using Chunk = Candidate[kOwn];

 public:
  static constexpr int kOfBlock = Sparse ? kWarps : kLpWarps;

  DEVICE Neuron(const Layer& layer, const Tiles& tiles, int tile, int row)
      : d_in_(layer.in.size),
        fan_in_(Sparse ? layer.in.kept : d_in_),
        x_(tiles.rows(tile, d_in_)),
        ranges_(tiles.range(tile, d_in_, Sparse ? 0 : lane())),
        w_(layer.w + Offset(row) * fan_in_ + lane()),
        index_(layer.index + Offset(row) * fan_in_ + lane()),
        list_(shared<HitList[kOfBlock]>()[threadIdx.x / kWarp]) {}

  // The largest distance among 32 promising inputs: each lane's one with the highest bound.
  DEVICE float guess_largest() const {
    float highest = 0;
    int best = -1;
    each_chunk([&](int first, const Chunk& held) {
      EACH(i, kOwn) if (held[i].bound > highest) highest = held[i].bound, best = first + i * kWarp;
    });
    list_[lane()] = best < 0 ? Hit{d_in_, 0} : Hit{Sparse ? index_[best] : best + lane(), w_[best]};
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
    for (int first = 0; first < fan_in_; first += kOwn * kWarp) {
      const float* weights = w_ + first;
      const auto exists = [&](int i) { return first + i * kWarp + lane() < fan_in_; };
      Chunk held;
      if (first + kOwn * kWarp <= fan_in_) {
        EACH(i, kOwn) held[i].w = weights[i * kWarp];
      } else {
        EACH(i, kOwn) held[i].w = exists(i) ? weights[i * kWarp] : 0;
      }
      if constexpr (Sparse) {
        const int* index = index_ + first;
        EACH(i, kOwn) held[i].row = exists(i) ? index[i * kWarp] : 0;
        EACH(i, kOwn) {
          const float bound = reach(load<2>(ranges_ + 2 * Offset(held[i].row)), held[i].w);
          held[i].bound = exists(i) ? bound : -infinity();
        }
      } else {
        const float* ranges = ranges_ + 2 * Offset(first);
        EACH(i, kOwn) held[i].row = first + lane() + i * kWarp;
        EACH(i, kOwn) held[i].bound = reach(load<2>(ranges + 2 * i * kWarp), held[i].w);
      }
      use(first, held);
    }
  }

  template <class Use>
  DEVICE void each_list(float cutoff, Use use) const {
    each_chunk([&](int, Chunk& held) {
      EACH(i, kOwn) held[i].cutoff = cutoff;
      use(list_hits(list_, held, d_in_));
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

  const int d_in_, fan_in_;
  const Rows x_;
  const float *ranges_, *w_;
  const int* index_;
  HitList& list_;
};

// The tile that a block works on, and the position of a warp's neuron among the kept ones. Consecutive blocks
// read nearly the same weights, or in a sparse layer the same samples, which then come from the caches.
struct Place {
  int tile, position;
};

template <bool Sparse>
DEVICE Place place_of_warp(const Layer& layer) {
  constexpr int kOfBlock = Neuron<Sparse>::kOfBlock;
  const int fastest = Sparse ? ceil_div(layer.out.kept, kOfBlock) : count_tiles(layer);
  const int fast = blockIdx.x % fastest, slow = blockIdx.x / fastest;
  return {Sparse ? slow : fast, (Sparse ? fast : slow) * kOfBlock + int(threadIdx.x / kWarp)};
}

// Saves `scales` and `factors` as [tiles, d_out + 1, kTile], and `cutoffs` as [tiles, d_out padded to whole chunks].
template <bool Sparse>
DEVICE void lp_forward(const Layer& layer, const Tiles& tiles, float p, float* y, float* scales, float* factors,
                       float* cutoffs) {
  const auto [index, position] = place_of_warp<Sparse>(layer);
  const Tile tile = nth_tile(layer, index);
  const int row = kept_index(layer.out, tile, position);
  if (row < 0) return;
  const Neuron<Sparse> neuron(layer, tiles, index, row);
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
  y[Offset(sample) * layer.out.size + row] = norm + poison_of(layer, sample, row);
}

}  // namespace lipnets::cuda
