// Keeps one neuron's k largest distances in each lane of a tile, and names the places that they came from.
#pragma once

#include "tile.h"

namespace lipnets {
namespace {

constexpr int kRegisterSlots = 10;      // up to this k, the largest distances stay in registers
constexpr float kSmallest = 0x1p-126f;  // the least float that is not flushed to 0

// Only a box's nearest distances can be negative. Two such may come out unordered, and both lose to the zeros
// that a ranking starts with.
INLINE void order(Vec& high, Vec& low) {
  const Vec a = high, b = low;
  high = max(a, b), low = min_by_bits(a, b);
}

template <int N> INLINE void sort_falling(Vec (&v)[N]) {
  constexpr int kFour[][2] = {{0, 1}, {2, 3}, {0, 2}, {1, 3}, {1, 2}};
  constexpr int kMergeFours[][2] = {{0, 4}, {1, 5}, {2, 6}, {3, 7}, {2, 4}, {3, 5}, {1, 2}, {3, 4}, {5, 6}};
  EACH(i, 5)
    EACH(half, N / 4) order(v[4 * half + kFour[i][0]], v[4 * half + kFour[i][1]]);
  if constexpr (N == 8)
    EACH(i, 9) order(v[kMergeFours[i][0]], v[kMergeFours[i][1]]);
}

// Merges four or eight numbers into a falling list of ten, in each lane: 11 or 9.5 operations a number, where
// insertion takes 20. Sorted and laid backwards over the list's tail, they leave a valley, which a bitonic
// merge sorts.
template <int N> INLINE void merge(Vec (&some)[N], Vec (&top)[kRegisterSlots]) {
  constexpr int kSortValley[][2] = {{0, 8}, {1, 9}, {2, 6}, {3, 7}, {4, 8}, {5, 9}, {2, 4}, {3, 5},
                                    {6, 8}, {7, 9}, {0, 1}, {2, 3}, {4, 5}, {6, 7}, {8, 9}};
  sort_falling(some);
  EACH(i, N) top[9 - i] = max(top[9 - i], some[i]);
  EACH(i, 15) order(top[kSortValley[i][0]], top[kSortValley[i][1]]);
}

template <class Neuron> INLINE Lanes largest_distance(Neuron neuron, List list, Lanes largest) {
  Lanes other = largest;  // two chains, to hide the latency of each
  for (Index i = 0; i < list.size; i += 2) {
    const Index j = list.index[i], next = list.index[min(i + 1, list.size - 1)];
    EACH(part, kParts) {
      largest[part] = neuron.farther(largest[part], j, part);
      other[part] = neuron.farther(other[part], next, part);
    }
  }
  EACH(part, kParts) largest[part] = max(largest[part], other[part]);
  return largest;
}

class Ranking {
 public:
  Ranking(Workers& workers, Index places, int k)
      : k_(k),
        slots_(max(k, kRegisterSlots)),
        winners_(allocate<int32_t>(workers, places)),
        top_(allocate<Vec>(workers, Index(slots_) * kParts)),
        codes_(allocate<IntVec>(workers, slots_)) {}

  int k() const { return k_; }

  void clear() {
    for (int rank = 0; rank < (k_ == 1 ? 1 : slots_); ++rank)
      EACH(part, kParts) top_[Index(part) * slots_ + rank] = Vec{};
  }

  template <class Neuron> void offer(Neuron neuron, List list) {
    if (k_ == 1) raise_maximum(neuron, list);
    else if (k_ <= kRegisterSlots) merge_list(neuron, list);
    else insert_list(neuron, list);
  }

  Lanes top(int rank) const {
    Lanes lanes;
    EACH(part, kParts) lanes[part] = top_[Index(part) * slots_ + rank];
    return lanes;
  }

  // `sum` plus the distances, weighted by c.
  Lanes weighted(const float* c, Lanes sum) const {
    for (int rank = k_ - 1; rank >= 0; --rank) {
      const Lanes d = top(rank);
      EACH(part, kParts) sum[part] = fma(splat(c[rank]), d[part], sum[part]);
    }
    return sum;
  }

  // Writes [k, kTile] codes `sign(x - w) * (j + 1)` that name the winning places, which a rising `list`
  // holds. Among equal distances the lowest place comes first, and a distance of 0 gets the code 0.
  template <class Neuron> void name_winners(Neuron neuron, List list, int32_t* codes) {
    for (int part = 0; part < kParts; ++part) {
      Vec* top = top_ + Index(part) * slots_;
      if (k_ == 1) name_distinct<1>(neuron, list, part, top);
      else if (k_ <= kRegisterSlots && distinct(top)) name_distinct<kRegisterSlots>(neuron, list, part, top);
      else name_tied(neuron, list, part, top);
      for (Index i = 0; i < k_; ++i) store(codes + i * kTile + part * kWidth, (Vec)codes_[i]);
    }
  }

 private:
  template <class Neuron> void merge_list(Neuron neuron, List list) {
    for (int part = 0; part < kParts; ++part) {
      Vec top[kRegisterSlots], eight[8], four[4];
      EACH(rank, kRegisterSlots) top[rank] = top_[part * kRegisterSlots + rank];
      Index i = 0;
      for (; i + 8 <= list.size; i += 8) {
        EACH(n, 8) eight[n] = neuron.distance(list.index[i + n], part);
        merge(eight, top);
      }
      for (; i < list.size; i += 4) {
        EACH(n, 4) four[n] = i + n < list.size ? neuron.distance(list.index[i + n], part) : Vec{};
        merge(four, top);
      }
      EACH(rank, kRegisterSlots) top_[part * kRegisterSlots + rank] = top[rank];
    }
  }

  template <class Neuron> void insert_list(Neuron neuron, List list) {
    for (int part = 0; part < kParts; ++part) {
      Vec* const top = top_ + Index(part) * slots_;
      for (Index i = 0; i < list.size; ++i) {
        const Vec d = neuron.distance(list.index[i], part);
        if (at_least(top[k_ - 1], d) == kAllLanes) continue;
        for (int rank = k_ - 1; rank > 0; --rank) top[rank] = max(top[rank], min(top[rank - 1], d));
        top[0] = max(top[0], d);
      }
    }
  }

  template <class Neuron> void raise_maximum(Neuron neuron, List list) {
    const Lanes largest = largest_distance(neuron, list, top(0));
    EACH(part, kParts) top_[part * slots_] = largest[part];
  }

  static INLINE IntVec code_of(int32_t j, Vec difference) {
    return difference < 0 ? splat_int(-j - 1) : splat_int(j + 1);
  }

  bool distinct(const Vec* top) const {
    unsigned tied = 0;
    for (int i = 1; i < k_; ++i) tied |= at_least(top[i], top[i - 1]);
    return !tied;
  }

  // Lists the places at which some lane reaches `last`. `to` has room for the whole list.
  template <class Neuron>
  static INLINE List winners_among(Neuron neuron, List list, int part, Vec last, int32_t* to) {
    Index count = 0;
    for (Index i = 0; i < list.size; ++i) {
      const int32_t j = to[count] = list.index[i];
      count += at_least(neuron.distance(j, part), last) != 0;
    }
    return {to, count};
  }

  // A distance then tells its rank. Going backwards leaves the lowest place where the last rank is tied.
  template <int K, class Neuron> void name_distinct(Neuron neuron, List list, int part, const Vec* slots) {
    if (K > 1) list = winners_among(neuron, list, part, slots[k_ - 1], winners_);
    Vec top[K];
    IntVec codes[K];
    EACH(rank, K) top[rank] = slots[rank], codes[rank] = IntVec{};
    for (Index i = list.size - 1; i >= 0; --i) {
      const int32_t j = list.index[i];
      const Vec difference = neuron.difference(j, part);
      const IntVec code = code_of(j, difference);
      EACH(rank, K) codes[rank] = abs(difference) == top[rank] ? code : codes[rank];
    }
    EACH(rank, K) codes_[rank] = top[rank] > 0 ? codes[rank] : IntVec{};
  }

  // Inserts the winners again, with their codes. Each must beat, not equal, those that came before.
  template <class Neuron> void name_tied(Neuron neuron, List list, int part, Vec* top) {
    list = winners_among(neuron, list, part, top[k_ - 1], winners_);
    for (int rank = 0; rank < k_; ++rank) top[rank] = Vec{}, codes_[rank] = IntVec{};
    for (Index i = 0; i < list.size; ++i) {
      const int32_t j = list.index[i];
      const Vec difference = neuron.difference(j, part), d = abs(difference);
      for (int rank = k_ - 1; rank >= 0; --rank) {
        const auto beats = d > top[rank];
        if (rank + 1 < k_) {
          codes_[rank + 1] = beats ? codes_[rank] : codes_[rank + 1];
          top[rank + 1] = beats ? top[rank] : top[rank + 1];
        }
        codes_[rank] = beats ? code_of(j, difference) : codes_[rank];
        top[rank] = max(top[rank], d);
      }
    }
  }

  int k_, slots_;
  int32_t* winners_;
  Vec* top_;  // [kParts, slots_]
  IntVec* codes_;
};

}  // namespace
}  // namespace lipnets
