// The sort distance of a sparse layer, its bounds and its gradient. Lists are short, so nothing is skipped.
#pragma once

#include "picks.h"
#include "sort.h"
#include "sparse_tasks.h"

namespace lipnets {
namespace {

// Marks some of a neuron's places, and then reads them as Bits. Appending each to a list at once would be
// slower: the loads for the next would wait to learn where that store goes.
class Marks {
 public:
  // For `neurons` at a time.
  Marks(Workers& workers, Index fan_in, Index neurons = 1)
      : size_(fan_in),
        marks_(reinterpret_cast<int32_t*>(allocate_zeros(workers, neurons * round_up(fan_in, kWidth)))) {}
  INLINE Marks nth(Index n) const {
    Marks other = *this;
    other.marks_ += n * round_up(size_, kWidth);
    return other;
  }

  INLINE void mark_kept(const int32_t* input, const uint8_t* keep) const {
    int32_t* const marks = marks_;
    _Pragma("GCC unroll 8") for (Index j = 0, size = size_; j < size; ++j) marks[j] = keep[input[j]];
  }

  // The places at which some lane's scaled distance reaches `least`.
  INLINE void mark_reaching(Neuron<false, true> neuron, const Lanes& scale, float least) const {
    int32_t* const marks = marks_;
    _Pragma("GCC unroll 4") for (Index j = 0, size = size_; j < size; ++j) {
      Vec most = abs(neuron.difference(j, 0) * scale[0]);
      EACH(part, kParts - 1) most = max_abs(most, neuron.difference(j, part + 1) * scale[part + 1]);
      marks[j] = at_least(most, splat(least));
    }
  }

  INLINE Bits operator()(Index j) const { return at_least(to_float((IntVec)load(marks_ + j)), splat(1)); }

 private:
  Index size_;
  int32_t* marks_;
};

template <bool Box> struct SparseSortForward {
  const Layer& layer;
  const Masks& masks;
  const float* c;
  int32_t* winners;
  SparseTile tile;
  Marks marks;
  int32_t* kept;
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
        List list = tile.places();
        if (layer.keep_in) {
          marks.mark_kept(neuron.input, keep_in);
          list = {kept, append_where(kept, 0, layer.fan_in, marks) - kept};
        }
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
                                  allocate<int32_t>(workers, Picks::room(layer.fan_in)),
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

  void run(Span neurons, const Lanes* g, Lanes* dx_lanes, float* dw) {
    const uint8_t* keep = masks.out.of_tile(t);
    for (Index n = 0, o = neurons.first; n < neurons.size; ++n, ++o) {
      if (!keep[o]) continue;
      const int32_t *codes = winners + (t * layer.d_out + o) * k * kTile, *input = tile.neuron(o).input;
      if (float* dx = reinterpret_cast<float*>(dx_lanes))
        for_winners(c, k, codes, g[n],
                    [=](Index lane, Index j, float term) { dx[Index(input[j]) * kTile + lane] += term; });
      if (float* row = dw ? dw + o * layer.fan_in : nullptr)
        for_winners(c, k, codes, g[n], [=](Index, Index j, float term) { row[j] -= term; });
    }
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
