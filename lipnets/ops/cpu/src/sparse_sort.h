// The sort distance of a sparse layer, its bounds and its gradient. Lists are short, so nothing is skipped.
#pragma once

#include "sort.h"
#include "sparse_tasks.h"

namespace lipnets {
namespace {

// Lists the places of a neuron that some test accepts. Each list is valid until the next is made.
class Places {
 public:
  Places(Workers& workers, Index fan_in)
      : size_(fan_in), list_(allocate<int32_t>(workers, fan_in + kWidth)) {}

  // Those whose input is kept.
  INLINE List kept(const int32_t* input, const uint8_t* keep) {
    int32_t* const list = list_;
    Index count = 0;
    _Pragma("GCC unroll 4") for (Index j = 0, size = size_; j < size; ++j) list[count] = int32_t(j),
                                                                           count += keep[input[j]];
    return {list, count};
  }

  // Those of `from` at which some lane is as far as its cutoff.
  template <class Neuron> INLINE List reaching(Neuron neuron, List from, const Lanes& cutoff) {
    int32_t* const list = list_;
    Index count = 0;
    _Pragma("GCC unroll 2") for (Index i = 0; i < from.size; ++i) {
      const int32_t j = list[count] = from.index[i];
      Vec excess = neuron.distance(j, 0) - cutoff[0];
      EACH(part, kParts - 1) excess = max(excess, neuron.distance(j, part + 1) - cutoff[part + 1]);
      count += at_least(excess, Vec{}) != 0;
    }
    return {list, count};
  }

 private:
  Index size_;
  int32_t* list_;
};

template <bool Box> struct SparseSortForward {
  const Layer& layer;
  const Masks& masks;
  const float* c;
  int32_t* winners;
  SparseTile tile;
  Places places;
  Ranking ranking;
  Index t = 0;

  void start(Index new_t) { tile.pack(t = new_t); }

  void run(Span neurons, Lanes (*out)[kChunk]) {
    const uint8_t *keep_in = masks.in.of_tile(t), *keep_out = masks.out.of_tile(t);
    const Index words = Index(ranking.k()) * kTile;
    for (Index n = 0, o = neurons.first; n < neurons.size; ++n, ++o) {
      int32_t* codes = winners ? winners + (t * layer.d_out + o) * words : nullptr;
      const bool usable = keep_out[o] && is_finite(layer.w + o * layer.fan_in, layer.fan_in);
      if (!usable && codes) std::memset(codes, 0, words * sizeof(int32_t));
      for (int side = 0; side <= Box; ++side) {
        if (!usable) {
          out[side][n] = Lanes::all(keep_out[o] ? kNan : 0);
          continue;
        }
        const auto neuron = tile.template neuron<Box>(o, side);
        const List list = layer.keep_in ? places.kept(neuron.input, keep_in) : tile.places();
        ranking.clear();
        ranking.offer(neuron, list);
        out[side][n] = ranking.weighted(c, tile.poison());
        if constexpr (!Box)
          if (codes) ranking.name_winners(neuron, list, codes);
      }
    }
  }
};

template <bool Box> void sparse_sort(Workers& workers, const Layer& layer, const float* x, const float* upper,
                                     const float* c, int k, float* const* y, int32_t* winners) {
  const Masks masks(workers, layer);
  sparse_forward<1 + Box>(workers, layer, y, [&] {
    return SparseSortForward<Box>{layer,
                                  masks,
                                  c,
                                  winners,
                                  {workers, layer, x, upper},
                                  {workers, layer.fan_in},
                                  {workers, layer.fan_in, k}};
  });
}

void sparse_sort_forward(Workers& workers, const Layer& layer, const float* x, const float* c, int k,
                         float* y, int32_t* winners) {
  sparse_sort<false>(workers, layer, x, nullptr, c, k, &y, winners);
}

void sparse_sort_bounds(Workers& workers, const Layer& layer, const float* lower, const float* upper,
                        const float* c, int k, float* y_lower, float* y_upper) {
  float* const y[] = {y_lower, y_upper};
  sparse_sort<true>(workers, layer, lower, upper, c, k, y, nullptr);
}

struct SparseSortBackward {
  const Layer& layer;
  const Masks& masks;
  const float* c;
  int k;
  const int32_t* winners;
  SparseTile tile;  // without lanes: the codes have the signs
  Index t = 0;

  void start(Index new_t) { t = new_t; }

  void run(Index o, const Lanes& g, Lanes* dx_lanes, float* dw) {
    if (!masks.out.of_tile(t)[o]) return;
    const int32_t *codes = winners + (t * layer.d_out + o) * k * kTile, *input = tile.neuron(o).input;
    if (float* dx = reinterpret_cast<float*>(dx_lanes))
      for_winners(c, k, codes, g,
                  [=](Index lane, Index j, float term) { dx[Index(input[j]) * kTile + lane] += term; });
    if (dw) for_winners(c, k, codes, g, [=](Index, Index j, float term) { dw[j] -= term; });
  }
};

void sparse_sort_backward(Workers& workers, const Layer& layer, const float* c, int k, const int32_t* winners,
                          const Gradients& to) {
  const Masks masks(workers, layer);
  sparse_backward(workers, layer, to, [&] {
    return SparseSortBackward{layer, masks, c, k, winners, {workers, layer, nullptr}};
  });
}

}  // namespace
}  // namespace lipnets
