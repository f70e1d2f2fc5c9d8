// The sort distance, its bounds and its gradient. The Lp distance at p = inf is the case k = 1.
// Each takes a `Sweep` or a `SparseSweep`, which supplies the distances.
// Certificates rest on these kernels: they round once for a distance and once for each term of the sum.
#pragma once

#include "sweep.cuh"

namespace lipnets::cuda {

constexpr int kList = 10;  // distances that an output keeps in registers
constexpr int kSpans = 40;  // with more, the first sweep's floor would hardly rise

// The next float down, but at least 0: a list that is filled with zeros need not find any.
DEVICE float just_below(float distance) { return __int_as_float(max(__float_as_int(distance), 1) - 1); }

// A winner is the column of a weight plus 1, negated if x < w there; 0 stands for a distance of 0.
DEVICE int winner(int input, float difference) { return difference < 0 ? -(input + 1) : input + 1; }

template <int Sides>
using MaxSweep = Sweep<Sides, 4>;

template <class AnySweep>
DEVICE void maximum(const AnySweep& sweep, float* y, int* winners) {
  constexpr int N = AnySweep::kOutputs;
  float largest[N] = {};
  sweep.run([&](int) { sweep.raise(largest); });
  sweep.store([&](int n, Offset at, float poison) { y[at] = largest[n] + poison; });

  if constexpr (AnySweep::kSides == 1) {
    if (!winners) return;
    int found[N] = {};
    EACH(n, N) largest[n] = just_below(largest[n]);
    sweep.run([&](int slab) {
      unsigned hits[N];
      sweep.mark(largest, hits);
      EACH(n, N) {
        if (!hits[n] || found[n]) continue;
        const int at = __clz(hits[n]);
        found[n] = winner(sweep.input(slab * kSlab + at), sweep.difference(n, at));
      }
    });
    sweep.store([&](int n, Offset at, float) { winners[at] = found[n]; });
  }
}

// Puts a distance into a falling list, behind its equals.
DEVICE void insert(float (&list)[kList], float d) {
  EACH(i, kList - 1) list[kList - 1 - i] = fminf(list[kList - 2 - i], fmaxf(list[kList - 1 - i], d));
  list[0] = fmaxf(list[0], d);
}

DEVICE void insert(float (&list)[kList], int (&names)[kList], float d, int name) {
  EACH(up, kList) {
    const int i = kList - 1 - up;
    if (d > list[i]) names[i] = i > 0 && d > list[max(i - 1, 0)] ? names[max(i - 1, 0)] : name;
  }
  insert(list, d);
}

template <int Sides, bool Named>
using TopSweep = Sweep<Sides, Named ? 1 : 2>;

// A warp pays for an insertion whenever one of its lanes makes one, so insertions must be rare. The first
// sweep lists only the maxima of long spans. The last of that list is a floor that few more than kList
// distances reach, and the second sweep inserts just those.
//
// `Named` also tracks which inputs won. That gives the gradient, and lets a further sweep go on where a full
// list ended, for k > kList. Masks are not supported.
template <bool Named, class AnySweep>
DEVICE void weighted_top(const AnySweep& sweep, const float* c, int k, float* y, int* winners) {
  constexpr int N = AnySweep::kOutputs;
  float list[N][kList] = {};
  if (sweep.slabs() >= kList) {
    const int span = ceil_div(sweep.slabs(), kSpans);
    int span_end = span;
    float largest[N] = {};
    sweep.run([&](int slab) {
      sweep.raise(largest);
      if (slab + 1 < min(span_end, sweep.slabs())) return;
      EACH(n, N) insert(list[n], largest[n]), largest[n] = 0;
      span_end += span;
    });
  }

  float sum[N] = {}, last[N];  // the last distance that has been summed, and its input plus 1
  int last_name[N] = {};
  EACH(n, N) last[n] = infinity();
  for (int done = 0; done < (Named ? k : 1); done += kList) {
    int names[N][kList] = {};
    EACH(n, N) {
      const float floor = done ? 0 : just_below(list[n][kList - 1]);
      EACH(i, kList) list[n][i] = floor;
    }
    sweep.run([&](int slab) {
      float floors[N];
      unsigned hits[N];
      EACH(n, N) floors[n] = list[n][kList - 1];
      sweep.mark(floors, hits);
      EACH(n, N) {
        while (hits[n]) {
          const int at = __clz(hits[n]), input = slab * kSlab + at;
          hits[n] ^= 0x80000000u >> at;
          const float difference = sweep.difference(n, at), d = sweep.distance(difference);
          if constexpr (!Named) {
            insert(list[n], d);
          } else if (d < last[n] || (d == last[n] && input >= last_name[n])) {
            insert(list[n], names[n], d, winner(input, difference));
          }
        }
      }
    });

    EACH(i, kList) {
      if (done + i < k) EACH(n, N) sum[n] = fmaf(__ldg(c + done + i), list[n][i], sum[n]);
    }
    if constexpr (Named) {
      EACH(n, N) last[n] = list[n][kList - 1], last_name[n] = abs(names[n][kList - 1]);
      if (AnySweep::kSides == 2 || !winners) continue;
      const Offset plane = Offset(sweep.layer().batch) * sweep.layer().out.size;
      sweep.store([&](int n, Offset at, float) {
        EACH(i, kList) if (done + i < k) winners[(done + i) * plane + at] = names[n][i];
      });
    }
  }
  sweep.store([&](int n, Offset at, float poison) { y[at] = sum[n] + poison; });
}

// Adds each winner's term to `to`, which is dx, or with `by_neuron` dw. A warp owns one row of it.
// Without `c` the one weight is 1. Given an index, a winner's term goes to the input of its weight.
DEVICE void scatter(const Layer& layer, const float* c, int k, const int* winners, const float* g, float* to,
                    bool by_neuron) {
  constexpr int kAhead = 4;  // loads in flight
  const int row = blockIdx.x * kWarps + threadIdx.x / kWarp;
  const int d_out = layer.out.size, others = by_neuron ? layer.batch : d_out;
  if (row >= (by_neuron ? d_out : layer.batch)) return;
  for (int rank = 0; rank < k; ++rank) {
    const float weight = (c ? c[rank] : 1) * (by_neuron ? -1 : 1);
    for (int first = 0; first < others; first += kAhead * kWarp) {
      int names[kAhead] = {};
      float pulls[kAhead] = {};
      EACH(i, kAhead) {
        const int other = first + i * kWarp + lane();
        const Offset at = by_neuron ? Offset(other) * d_out + row : Offset(row) * d_out + other;
        if (other < others) names[i] = winners[Offset(rank) * layer.batch * d_out + at], pulls[i] = g[at];
      }
      EACH(i, kAhead) {
        if (first + i * kWarp >= others) break;
        int input = abs(names[i]) - 1;
        if (layer.index && names[i]) input = layer.index[Offset(first + i * kWarp + lane()) * layer.in.kept + input];
        // Lanes with the same input take turns, which fixes the order of the sum.
        const unsigned rivals = __match_any_sync(kAllLanes, input);
        const int turn = unsigned(input) < unsigned(layer.in.size) ? __popc(rivals & ((1u << lane()) - 1)) : -1;
        const float term = (names[i] < 0 ? -weight : weight) * pulls[i];
        for (int now = 0; __any_sync(kAllLanes, turn >= now); ++now) {
          if (turn == now) to[Offset(row) * layer.in.size + input] += term;
          __syncwarp();
        }
      }
    }
  }
}

}  // namespace lipnets::cuda
