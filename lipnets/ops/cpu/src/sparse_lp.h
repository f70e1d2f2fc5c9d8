// The Lp distance of a sparse layer and its gradient. Every neuron takes the listed route of lp_forward.h,
// and saves which places counted, so that the backward pass needs neither the masks nor another search.
#pragma once

#include "lp_forward.h"
#include "sparse_sort.h"

namespace lipnets {
namespace {

// Measured: a look for places to skip pays if it leaves at most this share of them.
constexpr float kWorthSkipping = 0.7f;
constexpr Index kNearInputs = 2048;  // a tile's x and dx then take 2 * 2048 * 128 bytes, a small L2 cache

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

// Fetches a neuron's weights, inputs and saved words, if there is such a neuron.
INLINE void prefetch_neuron(const Layer& layer, const int32_t* words, Index t, Index o) {
  if (o >= layer.d_out) return;
  const int32_t* const saved = SparseSaved(layer, words, t, o).scale;
  for (Index j = o * layer.fan_in; j < (o + 1) * layer.fan_in; j += kLineWords)
    prefetch(layer.w + j), prefetch(layer.index + j);
  for (Index i = 0; i < sparse_lp_saved_words(layer); i += kLineWords) prefetch(saved + i);
}

struct SparseLpForward {
  const Layer& layer;
  const Masks& masks;
  const Loops& loops;
  float negligible;  // 0 to skip nothing
  int32_t* words;
  SparseTile tile;
  Marks marks;
  int32_t* kept;  // [kChunk, sparse_room]
  Index t = 0;

  void start(Index new_t) { tile.pack(t = new_t); }

  void run(Span neurons, Lanes (*out)[kChunk]) {
    const uint8_t *keep_in = masks.in.of_tile(t), *keep_out = masks.out.of_tile(t);
    ListedNeuron usable[kChunk + 1];
    List lists[kChunk + 1];
    Index which[kChunk], count = 0;
    const Index room = sparse_room(layer);
    for (Index n = 0, o = neurons.first; n < neurons.size; ++n, ++o) {
      int32_t* const counted = SparseSaved(layer, words, t, o).counted;
      if (!keep_out[o] || !is_finite(layer.w + o * layer.fan_in, layer.fan_in)) {
        out[0][n] = Lanes::all(keep_out[o] ? kNan : 0);
        save_first(0, counted);
        continue;
      }
      usable[count] = tile.neuron(o);
      if (layer.keep_in) marks.mark_kept(usable[count].input, keep_in);
      else save_first(layer.fan_in, counted);
      lists[count] = layer.keep_in ? marks.take(kept + count * room, counted) : tile.places();
      which[count++] = n;
    }
    usable[count] = {}, lists[count] = {};

    Lanes sums[kChunk], scales[kChunk];
    Lookahead ahead = {usable[0], lists[0], {}};
    Index looked_at = 0, left = 0;
    for (Index i = 0; i < count; ++i) {
      Lanes largest = largest_distance(ahead.neuron, ahead.rest, ahead.largest);
      scales[i] = normalising(largest);
      List list = lists[i];
      if (negligible > 0 && left <= kWorthSkipping * looked_at) {
        EACH(part, kParts) largest[part] *= negligible;
        marks.mark_reaching(usable[i], list, largest);
        list = marks.take(kept + i * room, SparseSaved(layer, words, t, neurons.first + which[i]).counted);
        looked_at += lists[i].size, left += list.size;
      }
      prefetch_neuron(layer, words, t, neurons.first + which[i] + kChunk);
      ahead = {usable[i + 1], lists[i + 1], {}};
      sums[i] = sum_listed(loops, usable[i], list, scales[i], ahead);
    }
    // Apart from the loop above, the long chains of several roots overlap.
    for (Index i = 0; i < count; ++i) {
      const SparseSaved saved(layer, words, t, neurons.first + which[i]);
      const Lanes y = take_root(loops.p.p, sums[i], kLeastNormalisedSum, scales[i], saved.factor);
      EACH(part, kParts) {
        out[0][which[i]][part] = y[part] + tile.poison()[part];
        store(saved.scale + part * kWidth, scales[i][part]);
      }
    }
  }

  // Saves that the first `count` places counted.
  INLINE void save_first(Index count, int32_t* counted) const {
    for (Index j = 0, size = layer.fan_in; j < size; j += kWidth)
      set_bits_at(counted, j, Bits((1u << min<Index>(kWidth, max<Index>(count - j, 0))) - 1));
  }
};

void sparse_lp_forward(Workers& workers, const Layer& layer, const float* x, float p, float* y,
                       int32_t* saved) {
  if (!(p >= 1)) return fill(y, layer.batch * layer.d_out, kNan);
  if (p >= kInfiniteP) return sparse_sort_forward(workers, layer, x, &kOne, 1, y, saved);
  const Masks masks(workers, layer);
  const Loops loops = loops_for(p);
  const float negligible = negligible_share(layer, p);
  sparse_forward<1>(workers, layer, &y, [&] {
    return SparseLpForward{layer,
                           masks,
                           loops,
                           negligible,
                           saved,
                           {workers, layer, x},
                           {workers, layer.fan_in},
                           allocate<int32_t>(workers, kChunk * sparse_room(layer))};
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

  // Each step is done for the whole chunk, so that none waits for the stores of the one before.
  void run(Span neurons, const Lanes* g, Lanes* dx, float* dw) {
    const Index room = sparse_room(layer);
    ListedNeuron listed[kChunk];
    List lists[kChunk];
    Lanes scales[kChunk], pulls[kChunk];
    for (Index n = 0, o = neurons.first; n < neurons.size; ++n, ++o) {
      const SparseSaved saved(layer, words, t, o);
      int32_t* const list = counted + n * room;
      const int32_t* end =
          append_where(list, 0, layer.fan_in, [&](Index j) { return bits_at(saved.counted, j); });
      lists[n] = {list, end - list};
      if (end == list) continue;
      listed[n] = tile.neuron(o);
      EACH(part, kParts) {
        scales[n][part] = load(saved.scale + part * kWidth);
        pulls[n][part] = load(saved.factor + part * kWidth) * g[n][part];
      }
    }
    const bool far = dx && layer.d_in > kNearInputs;
    for (Index n = 0; n < neurons.size; ++n) {
      prefetch_neuron(layer, words, t, neurons.first + n + kChunk);
      if (lists[n].size)
        loops.pull_listed(loops.p, listed[n], lists[n], scales[n], pulls[n], dx,
                          dw ? sums + n * room : nullptr, far);
    }
    for (Index n = 0, o = neurons.first; dw && n < neurons.size; ++n, ++o)
      if (lists[n].size)
        subtract_listed(dw + o * layer.fan_in, layer.fan_in, lists[n],
                        SparseSaved(layer, words, t, o).counted, sums + n * room);
  }
};

void sparse_lp_backward(Workers& workers, const Layer& layer, const float* x, float p, const int32_t* saved,
                        const Gradients& to) {
  if (!(p >= 1)) return fill_gradients(layer, to, kNan);
  if (p >= kInfiniteP) return sparse_sort_backward(workers, layer, &kOne, 1, saved, to);
  const Loops loops = loops_for(p);
  const Index room = kChunk * sparse_room(layer);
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
