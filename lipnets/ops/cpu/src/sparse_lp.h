// The Lp distance of a sparse layer and its gradient. Every neuron takes the listed route of lp_forward.h,
// and saves which places counted, so that the backward pass needs neither the masks nor another search.
#pragma once

#include "lp_forward.h"
#include "sparse_sort.h"

namespace lipnets {
namespace {

// Measured: a short list has too few places to skip at the small whole p, whose powers are cheap.
constexpr Index kShortList = 64;
constexpr float kShortListSkipsFromP = 24;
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
  Picks picked;  // room for a list a neuron
  Index t = 0;

  void start(Index new_t) { tile.pack(t = new_t); }

  // Each step is done for the whole chunk, so that none waits for the stores of the one before.
  void run(Span neurons, Lanes (*out)[kChunk]) {
    const uint8_t *keep_in = masks.in.of_tile(t), *keep_out = masks.out.of_tile(t);
    const Index fan_in = layer.fan_in, room = Picks::room(fan_in);
    const Lanes* const x = tile.lanes();
    const int32_t* inputs[kChunk];
    Index which[kChunk], sizes[kChunk], count = 0;
    const auto counted = [&](Index n) { return SparseSaved(layer, words, t, neurons.first + n).counted; };
    const auto picks = [&](Index i) { return picked.from(i * room, sizes[i]); };
    const auto weights = [&](Index i) { return layer.w + (neurons.first + which[i]) * fan_in; };
    const auto pick = [&](Index i, auto test) {
      Picks list = picked.from(i * room, 0);
      list.fill(inputs[i], weights(i), fan_in, test);
      sizes[i] = list.size;
    };
    // Of the places that counted so far, leaves the marked ones.
    const auto pick_marked = [&](Index i) {
      pick(i, [saved = counted(which[i]), marked = marks.nth(i)](Index j) {
        const Bits bits = bits_at(saved, j) & marked(j);
        set_bits_at(saved, j, bits);
        return bits;
      });
    };

    for (Index n = 0, o = neurons.first; n < neurons.size; ++n, ++o) {
      const bool used = keep_out[o] && is_finite(layer.w + o * fan_in, fan_in);
      for (Index j = 0; j < fan_in; j += kWidth)
        set_bits_at(counted(n), j, used ? Bits((1u << min<Index>(kWidth, fan_in - j)) - 1) : 0);
      if (!used) {
        out[0][n] = Lanes::all(keep_out[o] ? kNan : 0);
        continue;
      }
      inputs[count] = tile.neuron(o).input;
      if (layer.keep_in) marks.nth(count).mark_kept(inputs[count], keep_in);
      which[count++] = n;
    }
    for (Index i = 0; i < count; ++i)
      if (layer.keep_in) pick_marked(i);
      else pick(i, [saved = counted(which[i])](Index j) { return bits_at(saved, j); });

    // The search for the largest distances runs a neuron ahead: it needs no multiplier, and a power little
    // else.
    Lanes sums[kChunk], scales[kChunk];
    const bool skips = negligible > 0;
    for (Index next = 0, i = -1; i < count; ++next, ++i) {
      if (next < count) scales[next] = normalising(picks(next).largest_distance(x));
      if (i < 0) continue;
      prefetch_neuron(layer, words, t, neurons.first + which[i] + kChunk);
      if (skips) marks.nth(i).mark_reaching({x, nullptr, weights(i), inputs[i]}, scales[i], negligible);
      else sums[i] = sum_listed(loops, x, picks(i), scales[i]);
    }
    for (Index i = 0; skips && i < count; ++i) pick_marked(i);
    for (Index i = 0; skips && i < count; ++i) sums[i] = sum_listed(loops, x, picks(i), scales[i]);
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
};

void sparse_lp_forward(Workers& workers, const Layer& layer, const float* x, float p, float* y,
                       int32_t* saved) {
  if (!(p >= 1)) return fill(y, layer.batch * layer.d_out, kNan);
  if (p >= kInfiniteP) return sparse_sort_forward(workers, layer, x, &kOne, 1, y, saved);
  const Masks masks(workers, layer);
  const Loops loops = loops_for(p);
  const bool sums_all = loops.add_quad && layer.fan_in <= kShortList && p < kShortListSkipsFromP;
  const float negligible = sums_all ? 0 : negligible_share(layer, p);
  sparse_forward<1>(workers, layer, &y, [&] {
    return SparseLpForward{layer,
                           masks,
                           loops,
                           negligible,
                           saved,
                           {workers, layer, x},
                           {workers, layer.fan_in, kChunk},
                           Picks::with_room(workers, kChunk * Picks::room(layer.fan_in))};
  });
}

struct SparseLpBackward {
  const Layer& layer;
  const Loops& loops;
  const int32_t* words;
  SparseTile tile;
  Picks picked;
  float* sums;
  Index t = 0;

  void start(Index new_t) { tile.pack(t = new_t); }

  // Each step is done for the whole chunk, so that none waits for the stores of the one before.
  void run(Span neurons, const Lanes* g, Lanes* dx, float* dw) {
    const Index room = Picks::room(layer.fan_in);
    Picks lists[kChunk];
    Lanes scales[kChunk], pulls[kChunk];
    for (Index n = 0, o = neurons.first; n < neurons.size; ++n, ++o) {
      const SparseSaved saved(layer, words, t, o);
      const auto neuron = tile.neuron(o);
      Picks picks = picked.from(n * room, 0);
      picks.fill(neuron.input, neuron.w, layer.fan_in, [&](Index j) { return bits_at(saved.counted, j); });
      lists[n] = picks;
      if (!picks.size) continue;
      EACH(part, kParts) {
        scales[n][part] = load(saved.scale + part * kWidth);
        pulls[n][part] = load(saved.factor + part * kWidth) * g[n][part];
      }
    }
    const bool far = dx && layer.d_in > kNearInputs;
    for (Index n = 0; n < neurons.size; ++n) {
      prefetch_neuron(layer, words, t, neurons.first + n + kChunk);
      if (lists[n].size)
        loops.pull_listed(loops.p, tile.lanes(), lists[n], scales[n], pulls[n], dx,
                          dw ? sums + n * room : nullptr, far);
    }
    for (Index n = 0, o = neurons.first; dw && n < neurons.size; ++n, ++o)
      if (lists[n].size)
        subtract_listed(dw + o * layer.fan_in, layer.fan_in, SparseSaved(layer, words, t, o).counted,
                        sums + n * room);
  }
};

void sparse_lp_backward(Workers& workers, const Layer& layer, const float* x, float p, const int32_t* saved,
                        const Gradients& to) {
  if (!(p >= 1)) return fill_gradients(layer, to, kNan);
  if (p >= kInfiniteP) return sparse_sort_backward(workers, layer, &kOne, 1, saved, to);
  const Loops loops = loops_for(p);
  const Index room = kChunk * Picks::room(layer.fan_in);
  sparse_backward(workers, layer, to, [&] {
    return SparseLpBackward{layer,
                            loops,
                            saved,
                            {workers, layer, x},
                            Picks::with_room(workers, room),
                            allocate<float>(workers, room)};
  });
}

}  // namespace
}  // namespace lipnets
