// The Lp distance. With t = (x - w) * scale and S = sum |t|^p, y = S^(1/p) / scale and
// dy/dx = sign(t) |t|^(p-1) S^(1/p - 1). A neuron takes one of two routes in each tile:
//
//   dense:  every kept input, four neurons at a time, with one power of two as the scale of all lanes;
//   sparse: only inputs whose bound reaches a cutoff, and each lane scaled by its largest distance.
//
// The sparse route cannot overflow, so it also takes what the dense one gives up on.
#pragma once

#include <math.h>

#include "lp_loops.h"
#include "sort.h"

namespace lipnets {
namespace {

constexpr float kInfiniteP = 0x1p24f;  // as INFINITE_P in backend.py
constexpr float kSkipFromP = 14;       // below it, looking for inputs to skip costs more than it saves
constexpr Index kGather = 64;          // vectors gathered at a time on the sparse route
constexpr Index kSumSpan = 256;        // terms in a partial sum, so that small ones are not rounded away

// What the forward pass leaves for the backward pass, by tile and neuron.
template <class Word> struct LpSaved {
  Word* words;
  Index neurons;                                                         // tiles * d_out
  Word* scale(Index n) const { return words + n * kTile; }               // by lane; on the sparse route only
  Word* factor(Index n) const { return words + (neurons + n) * kTile; }  // by lane: S^(1/p - 1)
  Word* route(Index n) const { return words + 2 * neurons * kTile + 2 * n; }
};
struct Route {
  float dense_scale;  // 0 on the sparse route
  float cutoff;
};

// Distances below this share of the largest are skipped. All of them together change y by less than 2^-24
// of itself, and the gradient by less than p 2^-24 in L1 norm, which is one rounding of t.
float negligible_share(const Layer& layer, float p) {
  const Index inputs = layer.keep_in ? layer.kept_in : layer.d_in;
  return p < kSkipFromP ? 0 : float(pow(0x1p-24 * min<double>(1, p / double(inputs)), 1 / (p - 1.0)));
}

// One worker's forward pass.
class LpForward {
 public:
  LpForward(Workers& workers, const Layer& layer, float p, int32_t* saved)
      : layer_(layer),
        loops_(loops_for(p)),
        p_(p),
        negligible_(negligible_share(layer, p)),
        largest_t_(exp2f(min(45 / p, 4.0f))),
        smallest_t_(exp2f(-60 / p)),
        saved_{saved, count_tiles(layer) * layer.d_out},
        search_(workers, layer.d_in, 1),
        out_(allocate<Lanes>(workers, kForwardNeurons)) {
    for (float*& shift : quad_.shift) shift = allocate_zeros(workers, round_up(layer.d_in, kWidth));
  }

  void run(const Tile& tile, Index t, Span neurons, const uint8_t* keep, float* y) {
    tile_ = &tile, first_ = neurons.first, first_saved_ = t * layer_.d_out;
    Index kept[kForwardNeurons + 1], count = 0;
    for (Index o = first_; o < first_ + neurons.size; ++o) {
      out_[o - first_] = Lanes::all(0);
      kept[count] = o, count += keep[o];
    }
    kept[count] = first_;
    for (Index i = 0; i < count; ++i) {
      route(kept[i], kept[i + 1]);
      if (waiting_ == kTogether || (waiting_ && i + 1 == count)) dense();
    }
    lanes_to_rows(out_, neurons.size, y + first_, layer_.d_out, rows_of(layer_, t));
  }

 private:
  const float* weights(Index o) const { return layer_.w + o * layer_.d_in; }

  // Computes a neuron on the sparse route, or queues it for the dense one.
  void route(Index o, Index next) {
    if (!search_.start(*tile_, weights(o), weights(next)))
      return finish(o, {0, kInf}, Lanes::all(kNan), Lanes::all(1));
    const float scale = power_of_two_below(largest_t_ / search_.highest_bound());
    if (p_ >= kSkipFromP) {
      const List list = list_what_matters();
      if (list.size <= loops_.dense_share * tile_->kept_count || least_largest_ * scale < smallest_t_)
        return sparse(o, list);
    }
    quad_.set(waiting_, weights(o), layer_.d_in, scale);
    queue_[waiting_++] = o;
  }

  static float power_of_two_below(float a) { return ((Vec)((IntVec)splat(a) & 0x7f800000))[0]; }

  List list_what_matters() {
    search_.find_top<false>();
    least_largest_ = search_.worst();
    return search_.reaching(cutoff());
  }
  float cutoff() const { return max(least_largest_ * negligible_, kSmallest); }

  void sparse(Index o, List list) {
    const Lanes largest = search_.top(0);
    Lanes scale, sum = Lanes::all(0);
    EACH(part, kParts) scale[part] = 1 / max(largest[part], splat(kSmallest));
    const Lanes* const x = tile_->above;
    const float* const w = weights(o);
    const Vec negligible = splat(negligible_);
    for (Index n = 0; n * kGather < list.size; ++n) {
      const List some = list.nth(n, kGather);
      Vec gathered[kParts][kGather + kBatch];
      Index count[kParts] = {};
      for (Index i = 0; i < some.size; ++i) {
        const Index j = some.index[i];
        const Vec weight = splat(w[j]);
        EACH(part, kParts) {
          const Vec t = gathered[part][count[part]] = abs(x[j][part] - weight) * scale[part];
          count[part] += at_least(t, negligible) != 0;
        }
      }
      EACH(part, kParts) loops_.add_gathered(p_, gathered[part], gathered[part] + count[part], &sum[part]);
    }
    finish(o, {0, cutoff()}, sum, scale);
  }

  // Unused places in the quad hold earlier neurons, whose sums are ignored.
  void dense() {
    Lanes sums[kTogether] = {};
    for (Index done = 0; done < tile_->kept_count; done += kSumSpan)
      loops_.add_dense(p_, quad_, tile_->above, {tile_->kept + done, min(kSumSpan, tile_->kept_count - done)},
                       sums);
    for (int n = 0; n < waiting_; ++n) {
      const Index o = queue_[n];
      if (in_range(sums[n])) {
        finish(o, {quad_.scale[n], 0}, sums[n], Lanes::all(quad_.scale[n]));
      } else {
        search_.start(*tile_, weights(o), weights(o));
        sparse(o, list_what_matters());
      }
    }
    waiting_ = 0;
  }

  // In this range no term that matters has underflowed, and the backward pass has room for the cotangent.
  static bool in_range(const Lanes& sum) {
    unsigned fine = kAllLanes;
    UNROLL for (const Vec& s : sum.part) fine &= at_least(s, splat(0x1p-61f)) & at_least(splat(0x1p70f), s);
    return fine == kAllLanes;
  }

  void finish(Index o, Route route, const Lanes& sum, const Lanes& scale) {
    const Index n = first_saved_ + o;
    Lanes roots;
    real_power(sum.part, 1 / p_, roots.part);
    EACH(part, kParts) {
      const Vec s = sum[part], root = s > 0 ? roots[part] : s;
      // A scale that underflowed, under a distance above 2^126, gives 0 / 0.
      out_[o - first_][part] = root / scale[part] + tile_->poison[part];
      store(saved_.factor(n) + part * kWidth, s > 0 ? root / s : s);
      if (route.dense_scale == 0) store(saved_.scale(n) + part * kWidth, scale[part]);
    }
    std::memcpy(saved_.route(n), &route, sizeof route);
  }

  const Layer& layer_;
  const Loops loops_;
  const float p_, negligible_;
  const float largest_t_, smallest_t_;  // on the dense route, for a lane's largest |t|
  const LpSaved<int32_t> saved_;
  Search search_;
  Lanes* const out_;

  const Tile* tile_ = nullptr;
  Index first_ = 0, first_saved_ = 0;
  float least_largest_ = 0;  // the least over the lanes of the largest distance
  int waiting_ = 0;
  Index queue_[kTogether] = {};
  Quad quad_ = {};
};

constexpr float kOne = 1;

void lp_forward(Workers& workers, const Layer& layer, const float* x, float p, float* y, int32_t* saved) {
  if (!(p >= 1)) return fill(y, layer.batch * layer.d_out, kNan);
  if (p >= kInfiniteP) return sort_forward(workers, layer, x, &kOne, 1, y, saved);
  const Masks masks(workers, layer);
  const Tile* tiles = pack_points(workers, layer, masks, x);
  const LpForward* passes = per_worker(workers, [&] { return LpForward(workers, layer, p, saved); });
  for_tiles_and_neurons(workers, layer, count_tiles(layer), [&](Index t, Span neurons, int worker) {
    LpForward pass = passes[worker];  // a copy: workers must not write to one cache line
    pass.run(tiles[t], t, neurons, masks.out.of_tile(t), y);
  });
}

}  // namespace
}  // namespace lipnets
