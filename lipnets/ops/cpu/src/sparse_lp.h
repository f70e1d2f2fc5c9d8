// The Lp distance of a sparse layer and its gradient. Every neuron takes the listed route of lp_forward.h,
// and saves which places counted, so that the backward pass needs neither the masks nor another search.
#pragma once

#include "lp_forward.h"
#include "sparse_sort.h"

namespace lipnets {
namespace {

constexpr float kSparseSkipFromP = 48;  // measured, as kSkipFromP

// For each tile and neuron: the lanes' scales, their S^(1/p - 1), and Bits for each vector of places. The
// narrowest vectors take 16 bits for 4 places, which makes kPlacesInWord.
Index sparse_lp_saved_words(const Layer& layer) {
  return kLpSavedWords + ceil_div(layer.fan_in, kPlacesInWord);
}

template <class Word> struct SparseSaved {
  Word *scale, *factor, *counted;
  SparseSaved(const Layer& layer, Word* words, Index t, Index o)
      : scale(words + (t * layer.d_out + o) * sparse_lp_saved_words(layer)),
        factor(scale + kTile),
        counted(factor + kTile) {}
};

struct SparseLpForward {
  const Layer& layer;
  const Masks& masks;
  const Loops& loops;
  float negligible;  // 0 to skip nothing
  int32_t* words;
  SparseTile tile;
  Places places;
  float* flags;  // by place; 0 between neurons
  Index t = 0;

  void start(Index new_t) { tile.pack(t = new_t); }

  void run(Span neurons, Lanes (*out)[kChunk]) {
    const uint8_t *keep_in = masks.in.of_tile(t), *keep_out = masks.out.of_tile(t);
    Lanes sums[kChunk], scales[kChunk];
    for (Index n = 0, o = neurons.first; n < neurons.size; ++n, ++o) {
      List list = {nullptr, 0};
      sums[n] = Lanes::all(kNan), scales[n] = Lanes::all(1);
      if (keep_out[o] && is_finite(layer.w + o * layer.fan_in, layer.fan_in)) {
        const ListedNeuron neuron = tile.neuron(o);
        list = layer.keep_in ? places.kept(neuron.input, keep_in) : tile.places();
        Lanes largest = largest_distance(neuron, list, Lanes::all(0));
        scales[n] = normalising(largest);
        if (negligible > 0) {
          EACH(part, kParts) largest[part] *= negligible;
          list = places.reaching(neuron, list, largest);
        }
        sums[n] = sum_listed(loops, neuron, list, scales[n]);
      }
      save(list, SparseSaved(layer, words, t, o).counted);
    }
    // Apart from the loop above, the long chains of several roots overlap.
    for (Index n = 0, o = neurons.first; n < neurons.size; ++n, ++o) {
      out[0][n] = Lanes::all(0);
      if (!keep_out[o]) continue;
      const SparseSaved saved(layer, words, t, o);
      const Lanes y = take_root(loops.p.p, sums[n], kLeastNormalisedSum, scales[n], saved.factor);
      EACH(part, kParts) {
        out[0][n][part] = y[part] + tile.poison()[part];
        store(saved.scale + part * kWidth, scales[n][part]);
      }
    }
  }

  void save(List list, int32_t* counted) {
    const Index vectors = ceil_div(layer.fan_in, kWidth);
    const bool all = list.size == layer.fan_in;
    for (Index i = 0; !all && i < list.size; ++i) flags[list.index[i]] = 1;
    for (Index v = 0; v < vectors; ++v) {
      const Bits bits = all ? Bits((1u << min<Index>(kWidth, list.size - v * kWidth)) - 1)
                            : at_least(load(flags + v * kWidth), splat(1));
      std::memcpy(reinterpret_cast<char*>(counted) + v * sizeof bits, &bits, sizeof bits);
      store(flags + v * kWidth, Vec{});
    }
  }
};

void sparse_lp_forward(Workers& workers, const Layer& layer, const float* x, float p, float* y,
                       int32_t* saved) {
  if (!(p >= 1)) return fill(y, layer.batch * layer.d_out, kNan);
  if (p >= kInfiniteP) return sparse_sort_forward(workers, layer, x, &kOne, 1, y, saved);
  const Masks masks(workers, layer);
  const Loops loops = loops_for(p);
  const float negligible = p < kSparseSkipFromP ? 0 : negligible_share(layer, p);
  sparse_forward<1>(workers, layer, &y, [&] {
    return SparseLpForward{layer,
                           masks,
                           loops,
                           negligible,
                           saved,
                           {workers, layer, x},
                           {workers, layer.fan_in},
                           allocate_zeros(workers, round_up(layer.fan_in, kWidth))};
  });
}

struct SparseLpBackward {
  const Layer& layer;
  const Loops& loops;
  const int32_t* words;
  SparseTile tile;
  int32_t* counted;
  float* sums;
  Index t = 0;

  void start(Index new_t) { tile.pack(t = new_t); }

  void run(Index o, const Lanes& g, Lanes* dx, float* dw) {
    const SparseSaved saved(layer, words, t, o);
    const int32_t* end = append_where(counted, 0, layer.fan_in, [&](Index j) {
      Bits bits;
      std::memcpy(&bits, reinterpret_cast<const char*>(saved.counted) + j / kWidth * sizeof bits,
                  sizeof bits);
      return bits;
    });
    const List list = {counted, end - counted};
    if (list.size == 0) return;
    Lanes scale, pull;
    EACH(part, kParts) {
      scale[part] = load(saved.scale + part * kWidth);
      pull[part] = load(saved.factor + part * kWidth) * g[part];
    }
    loops.pull_listed(loops.p, tile.neuron(o), list, scale, pull, dx, dw ? sums : nullptr);
    if (dw) subtract_listed(dw, list, sums);
  }
};

void sparse_lp_backward(Workers& workers, const Layer& layer, const float* x, float p, const int32_t* saved,
                        const Gradients& to) {
  if (!(p >= 1)) return fill_gradients(layer, to, kNan);
  if (p >= kInfiniteP) return sparse_sort_backward(workers, layer, &kOne, 1, saved, to);
  const Loops loops = loops_for(p);
  const Index room = round_up(layer.fan_in, kWidth) + kWidth;
  sparse_backward(workers, layer, to, [&] {
    return SparseLpBackward{layer,
                            loops,
                            saved,
                            {workers, layer, x},
                            allocate<int32_t>(workers, room),
                            allocate<float>(workers, room)};
  });
}

}  // namespace
}  // namespace lipnets
