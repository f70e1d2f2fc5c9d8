// The gradient of the Lp distance, along the routes that the forward pass took.
//
// A task owns a strip of inputs, and so its columns of both dx and dw: nothing is summed across threads, and
// w and dw pass through memory once. dx adds up lane by lane; dw needs sums across lanes, done in batches.
#pragma once

#include "lp_forward.h"

namespace lipnets {
namespace {

constexpr Index kStrip = 128;  // a tile's strips of x and dx take 2 * 128 * 128 bytes, an L1 cache of 32 KB
constexpr Index kBackwardNeurons = 64;  // their strips of w and dw take 64 KB, and stay in the L2 cache

// One worker's backward pass.
class LpBackward {
 public:
  // `pulls` is g * S^(1/p - 1), by tile and neuron.
  LpBackward(Workers& workers, const Layer& layer, const Masks& masks, const Loops& loops,
             LpSaved<const int32_t> saved, const Lanes* pulls, const Gradients& to)
      : layer_(layer),
        masks_(masks),
        loops_(loops),
        negligible_(negligible_share(layer, loops.p.p)),
        saved_(saved),
        pulls_(pulls),
        to_(to),
        tile_count_(count_tiles(layer)),
        tiles_(allocate<Tile>(workers, tile_count_)),
        dx_(allocate<Lanes>(workers, tile_count_ * kStrip)),
        w_(allocate<float>(workers, kBackwardNeurons * kStrip)),
        dw_(allocate<float>(workers, kBackwardNeurons * kStrip)),
        inputs_(count_to(workers, kStrip)),
        picks_(Picks::with_room(workers, Picks::room(kStrip))),
        pairs_(allocate<int32_t>(workers, kBackwardNeurons * kStrip + kWidth)) {
    for (Index t = 0; t < tile_count_; ++t) tiles_[t] = Tile::with_room(workers, kStrip);
  }

  void run(const float* x, Span strip) {
    const Index d_in = layer_.d_in;
    for (Index t = 0; t < tile_count_; ++t) {
      const Rows rows(x + strip.first, d_in, rows_of(layer_, t));
      tiles_[t].size = strip.size;
      rows_to_lanes(rows, strip.size, tiles_[t].above);
      tiles_[t].measure(rows, rows, masks_.in.of_tile(t) + strip.first);
    }
    if (to_.dx) std::memset(dx_, 0, tile_count_ * kStrip * sizeof(Lanes));
    for (Index block = 0; block * kBackwardNeurons < layer_.d_out; ++block) {
      const Span neurons = nth_span(block, kBackwardNeurons, layer_.d_out);
      const Index corner = neurons.first * d_in + strip.first;
      for (Index n = 0; n < neurons.size; ++n)
        for (Index j = 0; j < strip.size; j += kWidth) {
          store(w_ + n * kStrip + j, load_first(layer_.w + corner + n * d_in + j, strip.size - j));
          store(dw_ + n * kStrip + j, Vec{});
        }
      // While one block is computed, fetch this one's dw and the next one's w, a share with each tile.
      const Index share = ceil_div(neurons.size, tile_count_);
      for (Index t = 0; t < tile_count_; ++t) {
        for (Index n = t * share; n < min((t + 1) * share, neurons.size); ++n)
          for (Index j = 0; j < strip.size; j += 16) {
            if (to_.dw) prefetch(to_.dw + corner + n * d_in + j);
            if (neurons.first + neurons.size + n < layer_.d_out)
              prefetch(layer_.w + corner + (neurons.size + n) * d_in + j);
          }
        follow_routes(t, neurons);
      }
      for (Index n = 0; to_.dw && n < neurons.size; ++n)
        for (Index j = 0; j < strip.size; j += kWidth)
          store_first(to_.dw + corner + n * d_in + j, load(dw_ + n * kStrip + j), strip.size - j);
    }
    for (Index t = 0; to_.dx && t < tile_count_; ++t)
      lanes_to_rows(dx_ + t * kStrip, strip.size, to_.dx + strip.first, d_in, rows_of(layer_, t));
  }

 private:
  void follow_routes(Index t, Span neurons) {
    const Tile tile = tiles_[t];
    const uint8_t* keep = masks_.out.of_tile(t) + neurons.first;
    const Index first = t * layer_.d_out + neurons.first;
    int in_quads[kBackwardNeurons], kept[kBackwardNeurons], kept_count = 0, quad_count = 0;
    float scales[kBackwardNeurons];
    for (int n = 0; n < neurons.size; ++n) kept[kept_count] = n, kept_count += keep[n];
    int32_t* end = pairs_;
    Lanes* dx = to_.dx ? dx_ + t * kStrip : nullptr;
    for (int i = 0; i < kept_count; ++i) {
      const int n = kept[i];
      Route route;
      std::memcpy(&route, saved_.route(first + n), sizeof route);
      prefetch_lanes(pulls_ + first + n);
      if (route.quad_scale > 0) {
        in_quads[quad_count] = n, scales[quad_count++] = route.quad_scale;
        continue;
      }
      prefetch_lanes(saved_.scale(first + n));
      const float* w = w_ + n * kStrip;
      const auto matters = [&](Index j) { return at_least(tile.bound(j, load(w + j)), splat(route.cutoff)); };
      if (route.quad_scale == Route::kGathered) end = append_where(end, n * kStrip, tile.size, matters);
      else listed(tile, dx, first, n, matters);
    }
    for (int i = 0; i < quad_count; i += kTogether)
      run_quad(tile, dx, pulls_ + first, {in_quads + i, min(kTogether, quad_count - i)}, scales + i);
    gathered(tile.above, dx, first, {pairs_, end - pairs_});
  }

  static INLINE void prefetch_lanes(const void* at) {
    prefetch(at), prefetch(static_cast<const char*>(at) + 64);
  }

  // Unused places in the quad get a scale and a pull of 0.
  void run_quad(const Tile& tile, Lanes* dx, const Lanes* pulls, List neurons, const float* scales) {
    alignas(64) float shifts[kTogether][kStrip], sums[kTogether][kStrip + kWidth];
    Quad quad;
    Lanes pull[kTogether];
    for (int n = 0; n < kTogether; ++n) {
      const bool used = n < neurons.size;
      const int neuron = neurons.index[used ? n : 0];
      quad.shift[n] = shifts[n];
      quad.set(n, w_ + neuron * kStrip, round_up(tile.size, kWidth), used ? scales[n] : 0);
      pull[n] = used ? pulls[neuron] : Lanes::all(0);
    }
    for (Index done = 0; done < tile.kept_count; done += kWidth) {
      const List inputs{tile.kept + done, min<Index>(kWidth, tile.kept_count - done)};
      loops_.pull_quad(loops_.p, quad, tile.above, inputs, pull, dx, to_.dw ? terms_ : nullptr);
      if (to_.dw)
        EACH(n, kTogether) store(sums[n] + done, lane_sums(terms_[n]));
    }
    for (int n = 0; to_.dw && n < neurons.size; ++n)
      subtract_listed(dw_ + neurons.index[n] * kStrip, round_up(tile.size, kWidth), tile.kept_bits, sums[n]);
  }

  template <class Test> void listed(const Tile& tile, Lanes* dx, Index first, Index n, Test matters) {
    Bits bits[kStrip / kWidth];
    float sums[kStrip + kWidth];
    Lanes scale;
    std::memcpy(&scale, saved_.scale(first + n), sizeof scale);
    picks_.fill(inputs_, w_ + n * kStrip, tile.size, [&](Index j) { return bits[j / kWidth] = matters(j); });
    loops_.pull_listed(loops_.p, tile.above, picks_, scale, pulls_[first + n], dx, to_.dw ? sums : nullptr,
                       false);
    if (to_.dw) subtract_listed(dw_ + n * kStrip, round_up(tile.size, kWidth), bits, sums);
  }

  // The pairs `neuron * kStrip + input` of all gathered neurons form one list, so that batches are full.
  void gathered(const Lanes* x, Lanes* dx, Index first, List pairs) {
    const float* const w = w_;
    const int32_t* const scales = saved_.scale(first);
    const Vec negligible = splat(negligible_);
    for (Index i = 0; i < pairs.size;) {
      Vec picked[kGather + kWidth];
      uint32_t places[kGather];  // pair * kParts + part
      Index count = 0;
      for (; i < pairs.size && count + kParts <= kGather; ++i) {
        const uint32_t pair = pairs.index[i];
        const Lanes& input = x[pair % kStrip];
        const int32_t* scale = scales + pair / kStrip * kTile;
        const Vec weight = splat(w[pair]);
        EACH(part, kParts) {
          const Vec t = picked[count] = (input[part] - weight) * load(scale + part * kWidth);
          places[count] = pair * kParts + part;
          count += at_least(abs(t), negligible) != 0;
        }
      }
      loops_.slope_gathered(loops_.p, picked, picked + count);
      pull_gathered(picked, places, count, pulls_ + first, dx);
    }
  }

  void pull_gathered(Vec* slopes, const uint32_t* places, Index count, const Lanes* pulls, Lanes* dx) {
    for (Index i = 0; i < count; ++i) {
      const uint32_t pair = places[i] / kParts, part = places[i] % kParts;
      slopes[i] *= pulls[pair / kStrip][part];
      if (dx) dx[pair % kStrip][part] += slopes[i];
    }
    if (!to_.dw) return;
    float sums[kGather], *const dw = dw_;
    for (Index i = count; i % kWidth; ++i) slopes[i] = Vec{};
    for (Index i = 0; i < count; i += kWidth) store(sums + i, lane_sums(slopes + i));
    for (Index i = 0; i < count; ++i) dw[places[i] / kParts] -= sums[i];
  }

  const Layer& layer_;
  const Masks& masks_;
  const Loops& loops_;
  const float negligible_;
  const LpSaved<const int32_t> saved_;
  const Lanes* const pulls_;
  const Gradients to_;
  const Index tile_count_;
  Tile* const tiles_;           // one strip of each
  Lanes* const dx_;             // [tiles, kStrip]
  float *const w_, *const dw_;  // [kBackwardNeurons, kStrip]
  const int32_t* const inputs_;
  Picks picks_;
  int32_t* const pairs_;
  Vec terms_[kTogether][kWidth] = {};
};

const Lanes* compute_pulls(Workers& workers, const Layer& layer, const Masks& masks,
                           LpSaved<const int32_t> saved, const float* g) {
  Lanes* pulls = allocate<Lanes>(workers, saved.neurons);
  for_tiles_and_neurons(workers, layer, count_tiles(layer), [&](Index t, Span neurons, int) {
    Lanes cotangents[kForwardNeurons];
    cotangents_to_lanes(layer, g, rows_of(layer, t), neurons, cotangents);
    const uint8_t* keep = masks.out.of_tile(t) + neurons.first;
    for (Index i = 0, n = t * layer.d_out + neurons.first; i < neurons.size; ++i, ++n)
      for (int part = 0; keep[i] && part < kParts; ++part)
        pulls[n][part] = cotangents[i][part] * load(saved.factor(n) + part * kWidth);
  });
  return pulls;
}

void lp_backward(Workers& workers, const Layer& layer, const float* x, float p, const int32_t* words,
                 const Gradients& to) {
  if (!(p >= 1)) return fill_gradients(layer, to, kNan);
  if (p >= kInfiniteP) return sort_backward(workers, layer, &kOne, 1, words, to);
  const Masks masks(workers, layer);
  const LpSaved<const int32_t> saved{words, count_tiles(layer) * layer.d_out};
  const Lanes* pulls = compute_pulls(workers, layer, masks, saved, to.g);
  // Equal strips, as many for each worker. No sum's order depends on where they are cut.
  const Index strips = round_up(ceil_div(layer.d_in, kStrip), workers.count());
  const Index size = min(kStrip, round_up(ceil_div(layer.d_in, strips), 16));
  const Loops loops = loops_for(p);
  LpBackward* passes =
      per_worker(workers, [&] { return LpBackward(workers, layer, masks, loops, saved, pulls, to); });
  parallel(workers, ceil_div(layer.d_in, size),
           [&](Index i, int worker) { passes[worker].run(x, nth_span(i, size, layer.d_in)); });
}

}  // namespace
}  // namespace lipnets
