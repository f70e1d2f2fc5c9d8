// The sort distance, its bounds and its gradient. The Lp distance at p = inf is the case k = 1.
#pragma once

#include "search.h"

namespace lipnets {
namespace {

// Runs every kept neuron on every tile. Boxes come in pairs of tiles, which fill `y[0]` and `y[1]`.
template <bool Box> void sort_tiles(Workers& workers, const Layer& layer, const Masks& masks,
                                    const Tile* tiles, const float* c, int k, float* const* y,
                                    int32_t* winners) {
  constexpr int kSides = Box ? 2 : 1;
  struct Scratch {
    Search search;
    Lanes* out;
  };
  Scratch* scratch = per_worker(workers, [&] {
    return Scratch{Search(workers, layer.d_in, k), allocate<Lanes>(workers, kForwardNeurons)};
  });
  for_tiles_and_neurons(workers, layer, kSides * count_tiles(layer), [&](Index i, Span neurons, int worker) {
    Search search = scratch[worker].search;
    Lanes* const out = scratch[worker].out;
    const Index t = i / kSides;
    const uint8_t* keep = masks.out.of_tile(t);
    for (Index n = 0, o = neurons.first; n < neurons.size; ++n, ++o) {
      out[n] = Lanes::all(0);
      if (!keep[o]) continue;
      int32_t* codes = winners ? winners + (t * layer.d_out + o) * k * kTile : nullptr;
      const float* w = layer.w + o * layer.d_in;
      if (!search.start(tiles[i], w, o + 1 < layer.d_out ? w + layer.d_in : w)) {
        out[n] = Lanes::all(kNan);
        if (codes) std::memset(codes, 0, sizeof(Lanes) * k);
        continue;
      }
      search.template find_top<Box>();
      out[n] = search.ranking().weighted(c, tiles[i].poison);
      if (codes) search.name_winners(codes);
    }
    lanes_to_rows(out, neurons.size, y[i % kSides] + neurons.first, layer.d_out, rows_of(layer, t));
  });
}

void sort_forward(Workers& workers, const Layer& layer, const float* x, const float* c, int k, float* y,
                  int32_t* winners) {
  const Masks masks(workers, layer);
  sort_tiles<false>(workers, layer, masks, pack_points(workers, layer, masks, x), c, k, &y, winners);
}

void sort_bounds(Workers& workers, const Layer& layer, const float* lower, const float* upper, const float* c,
                 int k, float* y_lower, float* y_upper) {
  const Masks masks(workers, layer);
  float* const y[] = {y_lower, y_upper};
  sort_tiles<true>(workers, layer, masks, pack_boxes(workers, layer, masks, lower, upper), c, k, y, nullptr);
}

constexpr Index kScatterNeurons = 16;  // their cotangents are one cache line of each row

// Calls `add(lane, j, dy/dx * g)` for each of one neuron's winners, of which `codes` has [k, kTile].
template <class Add>
INLINE void for_winners(const float* c, int k, const int32_t* codes, const Lanes& g, Add add) {
  for (Index rank = 0; rank < k; ++rank) {
    int32_t place[kTile];
    float term[kTile];
    EACH(part, kParts) {
      const IntVec code = (IntVec)load(codes + rank * kTile + part * kWidth);
      const IntVec sign = (code < 0) - (code > 0);
      store(place + part * kWidth, (Vec)((code - sign) * sign));
      store(term + part * kWidth, to_float(sign) * c[rank] * g[part]);
    }
    asm volatile("" : : "r"(place), "r"(term) : "memory");  // loads are cheaper than extracting lanes
    EACH(lane, kTile) add(lane, Index(place[lane]), term[lane]);
  }
}

// The same for some neurons in one tile, as `add(neuron, lane, j, dy/dx * g)`.
template <class Add> INLINE void for_winners(const Layer& layer, const Masks& masks, const float* c, int k,
                                             const int32_t* winners, const float* g, Index t, Span neurons,
                                             Add add) {
  Lanes cotangents[kScatterNeurons];
  cotangents_to_lanes(layer, g, rows_of(layer, t), neurons, cotangents);
  const uint8_t* keep = masks.out.of_tile(t);
  for (Index o = neurons.first; o < neurons.first + neurons.size; ++o)
    if (keep[o])
      for_winners(c, k, winners + (t * layer.d_out + o) * k * kTile, cotangents[o - neurons.first],
                  [=](Index lane, Index j, float term) { add(o, lane, j, term); });
}

void sort_backward(Workers& workers, const Layer& layer, const float* c, int k, const int32_t* winners,
                   const Gradients& to) {
  const Masks masks(workers, layer);
  const Index tiles = count_tiles(layer), blocks = ceil_div(layer.d_out, kScatterNeurons), d_in = layer.d_in;
  if (to.dx) {
    Lanes** scratch = per_worker(workers, [&] { return allocate<Lanes>(workers, d_in); });
    parallel(workers, tiles, [&](Index t, int worker) {
      float* dx = static_cast<float*>(std::memset(scratch[worker], 0, d_in * sizeof(Lanes)));
      for (Index block = 0; block < blocks; ++block)
        for_winners(layer, masks, c, k, winners, to.g, t, nth_span(block, kScatterNeurons, layer.d_out),
                    [=](Index, Index lane, Index j, float term) { dx[j * kTile + lane] += term; });
      lanes_to_rows(scratch[worker], d_in, to.dx, d_in, rows_of(layer, t));
    });
  }
  if (float* dw = to.dw) {
    parallel(workers, blocks, [&](Index block, int) {
      const Span neurons = nth_span(block, kScatterNeurons, layer.d_out);
      std::memset(dw + neurons.first * d_in, 0, neurons.size * d_in * sizeof(float));
      for (Index t = 0; t < tiles; ++t)
        for_winners(layer, masks, c, k, winners, to.g, t, neurons,
                    [=](Index o, Index, Index j, float term) { dw[o * d_in + j] -= term; });
    });
  }
}

}  // namespace
}  // namespace lipnets
