// The Lp distance. With t = (x - w) * scale and S = sum |t|^p, y = S^(1/p) / scale and
// dy/dx = sign(t) |t|^(p-1) S^(1/p - 1). A dense neuron takes one of three routes in each tile:
//
//   quad:     every kept input, four neurons at a time, with one power of two as the scale of all lanes;
//   listed:   the inputs whose bound reaches a cutoff, and each lane scaled by its largest distance;
//   gathered: the same, but of those inputs only the vectors in which some lane matters.
//
// The last two cannot overflow, so the gathered route also takes what a quad gives up on.
#pragma once

#include <math.h>

#include "lp_loops.h"
#include "sort.h"

namespace lipnets {
namespace {

constexpr float kInfiniteP = 0x1p24f;  // as INFINITE_P in backend.py
constexpr float kSkipFromP = 14;  // measured: below it, looking for inputs to skip costs more than it saves
constexpr Index kGather = 64;     // vectors gathered at a time: at most 8 KB, a quarter of the L1 cache
constexpr Index kSumSpan = 256;   // terms in a partial sum: its roundings then add up to about 2^-20

// A quad's sums S must lie in this range, in every lane.
constexpr float kLeastSum = 0x1p-61f;  // S^(1/p - 1) <= 2^61, and a term that underflows is under 2^-65 S
constexpr float kMostSum = 0x1p70f;  // S^(1/p - 1) >= 2^-70, so that a cotangent of 2^-56 does not underflow
// So a quad's terms |t|^p may reach 2^45, which leaves room for 2^25 of them,
constexpr float kMostTermBits = 45;
// and each lane's largest must reach 2^-60, which is kLeastSum with a bit to spare for rounding.
constexpr float kLeastTermBits = -60;
// At small p, |t| stops at 2^4: the scale 2^4 / bound is then finite down to bounds of 2^-123.
constexpr float kMostBaseBits = 4;

Index lp_saved_words(const Layer&) { return kLpSavedWords; }

// What the forward pass leaves for the backward pass, by tile and neuron.
template <class Word> struct LpSaved {
  Word* words;
  Index neurons;                                                         // tiles * d_out
  Word* scale(Index n) const { return words + n * kTile; }               // by lane; not for a quad
  Word* factor(Index n) const { return words + (neurons + n) * kTile; }  // by lane: S^(1/p - 1)
  Word* route(Index n) const { return words + 2 * neurons * kTile + 2 * n; }
};
struct Route {
  static constexpr float kGathered = 0, kListed = -1;
  float quad_scale;  // positive, or one of the above
  float cutoff;
};

// Distances below this share of the largest are skipped. All of them together change y by less than 2^-24
// of itself, and the gradient by less than p 2^-24 in L1 norm, which is one rounding of t.
float negligible_share(const Layer& layer, float p) {
  const Index inputs = layer.keep_in && !layer.index ? layer.kept_in : layer.fan_in;
  return p < kSkipFromP ? 0 : float(pow(0x1p-24 * min<double>(1, p / double(inputs)), 1 / (p - 1.0)));
}

// The scale that brings each lane's largest distance to 1, and no other above it.
INLINE Lanes normalising(const Lanes& largest) {
  Lanes scale;
  EACH(part, kParts) scale[part] = 1 / max(largest[part], splat(kSmallest));
  return scale;
}

INLINE Lanes sum_listed(const Loops& loops, const Lanes* x, Picks picks, const Lanes& scale) {
  Lanes sum = Lanes::all(0);
  for (Index i = 0; i < picks.size; i += kSumSpan)
    loops.add_listed(loops.p, x, picks.from(i, min(kSumSpan, picks.size - i)), scale, sum);
  return sum;
}

// Returns y, and saves S^(1/p - 1). With a lane scaled by its largest distance, S is at least about 1, unless
// all distances are 0: a fitted power leaves a trace even of those, so an S below `least` counts as 0.
INLINE Lanes take_root(float p, const Lanes& sum, float least, const Lanes& scale, int32_t* factor) {
  Lanes y;
  real_power(sum.part, 1 / p, y.part);
  EACH(part, kParts) {
    const Vec s = sum[part] < least ? Vec{} : sum[part], root = s > 0 ? y[part] : s;
    y[part] = root / scale[part];  // a scale that underflowed, under a distance above 2^126, gives 0 / 0
    store(factor + part * kWidth, s > 0 ? root / s : s);
  }
  return y;
}
// The largest |t| is at least 1 - 2^-24, and p below 2^24, so S is at least 1 / e.
constexpr float kLeastNormalisedSum = 0.25f;

// One worker's forward pass.
class LpForward {
 public:
  LpForward(Workers& workers, const Layer& layer, const Loops& loops, int32_t* saved)
      : layer_(layer),
        loops_(loops),
        p_(loops.p.p),
        negligible_(negligible_share(layer, p_)),
        largest_t_(exp2f(min(kMostTermBits / p_, kMostBaseBits))),
        smallest_t_(exp2f(kLeastTermBits / p_)),
        saved_{saved, count_tiles(layer) * layer.d_out},
        search_(workers, layer.d_in, 1),
        picks_(Picks::with_room(workers, Picks::room(layer.d_in))),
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
      if (waiting_ == kTogether || (waiting_ && i + 1 == count)) run_quad();
    }
    lanes_to_rows(out_, neurons.size, y + first_, layer_.d_out, rows_of(layer_, t));
  }

 private:
  const float* weights(Index o) const { return layer_.w + o * layer_.d_in; }

  // Computes a neuron, or queues it for a quad.
  void route(Index o, Index next) {
    if (!search_.start(*tile_, weights(o), weights(next)))
      return finish(o, {Route::kGathered, kInf}, Lanes::all(kNan), Lanes::all(1));
    const float scale = power_of_two_below(largest_t_ / search_.highest_bound());
    if (p_ >= kSkipFromP || !loops_.add_quad) {
      const List list = list_what_matters();
      if (list.size <= loops_.gathered_share * tile_->kept_count) return gathered(o, list);
      if (!loops_.add_quad) return listed(o, list);
      if (least_largest_ * scale < smallest_t_) return gathered(o, list);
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

  void listed(Index o, List list) {
    const Lanes scale = normalising(search_.ranking().top(0));
    picks_.fill(weights(o), list);
    finish(o, {Route::kListed, cutoff()}, sum_listed(loops_, tile_->above, picks_, scale), scale);
  }

  void gathered(Index o, List list) {
    const Lanes scale = normalising(search_.ranking().top(0));
    Lanes sum = Lanes::all(0);
    const Lanes* const x = tile_->above;
    const float* const w = weights(o);
    const Vec negligible = splat(negligible_);
    for (Index n = 0; n * kGather < list.size; ++n) {
      const List some = list.nth(n, kGather);
      Vec picked[kParts][kGather + kBatch];
      Index count[kParts] = {};
      for (Index i = 0; i < some.size; ++i) {
        const Index j = some.index[i];
        const Vec weight = splat(w[j]);
        EACH(part, kParts) {
          const Vec t = picked[part][count[part]] = abs(x[j][part] - weight) * scale[part];
          count[part] += at_least(t, negligible) != 0;
        }
      }
      EACH(part, kParts) loops_.add_gathered(loops_.p, picked[part], picked[part] + count[part], &sum[part]);
    }
    finish(o, {Route::kGathered, cutoff()}, sum, scale);
  }

  // Unused places in the quad hold earlier neurons, whose sums are ignored.
  void run_quad() {
    Lanes sums[kTogether] = {};
    for (Index done = 0; done < tile_->kept_count; done += kSumSpan)
      loops_.add_quad(loops_.p, quad_, tile_->above,
                      {tile_->kept + done, min(kSumSpan, tile_->kept_count - done)}, sums);
    for (int n = 0; n < waiting_; ++n) {
      const Index o = queue_[n];
      if (in_range(sums[n])) {
        finish(o, {quad_.scale[n], 0}, sums[n], Lanes::all(quad_.scale[n]));
      } else {
        search_.start(*tile_, weights(o), weights(o));
        gathered(o, list_what_matters());
      }
    }
    waiting_ = 0;
  }

  static bool in_range(const Lanes& sum) {
    unsigned fine = kAllLanes;
    UNROLL for (const Vec& s : sum.part) fine &= at_least(s, splat(kLeastSum)) & at_least(splat(kMostSum), s);
    return fine == kAllLanes;
  }

  void finish(Index o, Route route, const Lanes& sum, const Lanes& scale) {
    const Index n = first_saved_ + o;
    const bool quad = route.quad_scale > 0;
    const Lanes y = take_root(p_, sum, quad ? 0 : kLeastNormalisedSum, scale, saved_.factor(n));
    EACH(part, kParts) out_[o - first_][part] = y[part] + tile_->poison[part];
    if (!quad) std::memcpy(saved_.scale(n), &scale, sizeof scale);
    std::memcpy(saved_.route(n), &route, sizeof route);
  }

  const Layer& layer_;
  const Loops& loops_;
  const float p_, negligible_;
  const float largest_t_, smallest_t_;  // in a quad, for a lane's largest |t|
  const LpSaved<int32_t> saved_;
  Search search_;
  Picks picks_;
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
  const Loops loops = loops_for(p);
  const LpForward* passes = per_worker(workers, [&] { return LpForward(workers, layer, loops, saved); });
  for_tiles_and_neurons(workers, layer, count_tiles(layer), [&](Index t, Span neurons, int worker) {
    LpForward pass = passes[worker];  // a copy: workers must not write to one cache line
    pass.run(tiles[t], t, neurons, masks.out.of_tile(t), y);
  });
}

}  // namespace
}  // namespace lipnets
