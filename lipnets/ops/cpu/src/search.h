// Finds one neuron's largest distances for all samples of a tile, visiting only inputs that can matter.
//
// One pass bounds every input's distance over the whole tile, at a 32nd of the cost of computing them. The
// inputs with the highest bounds are tried first; afterwards only those whose bound beats the worst lane.
#pragma once

#include "tile.h"

namespace lipnets {
namespace {

constexpr int kRegisterSlots = 10;  // up to this k, the largest distances stay in registers
constexpr float kSmallest = 0x1p-126f;

INLINE void order(Vec& high, Vec& low) {
  const Vec a = high, b = low;
  high = max(a, b), low = min(a, b);
}

// Merges four numbers into a falling list of ten, in each lane: 11 operations a number, where insertion takes
// 20. Sorted and laid backwards over the list's tail, they leave a valley, which a bitonic merge sorts.
INLINE void merge(Vec (&four)[4], Vec (&top)[kRegisterSlots]) {
  constexpr int kSortFour[][2] = {{0, 1}, {2, 3}, {0, 2}, {1, 3}, {1, 2}};
  constexpr int kSortValley[][2] = {{0, 8}, {1, 9}, {2, 6}, {3, 7}, {4, 8}, {5, 9}, {2, 4}, {3, 5},
                                    {6, 8}, {7, 9}, {0, 1}, {2, 3}, {4, 5}, {6, 7}, {8, 9}};
  EACH(i, 5) order(four[kSortFour[i][0]], four[kSortFour[i][1]]);
  EACH(i, 4) top[9 - i] = max(top[9 - i], four[i]);
  EACH(i, 15) order(top[kSortValley[i][0]], top[kSortValley[i][1]]);
}

class Search {
 public:
  Search(Workers& workers, Index d_in, int k)
      : k_(k),
        slots_(max(k, kRegisterSlots)),
        bounds_(allocate<float>(workers, round_up(d_in, kWidth))),
        list_(allocate<int32_t>(workers, d_in + 2 * kWidth)),
        winners_(allocate<int32_t>(workers, d_in)),
        top_(allocate<Vec>(workers, Index(slots_) * kParts)),
        codes_(allocate<IntVec>(workers, slots_)) {}

  // Starts on a neuron by bounding its distances. False if a weight is not finite.
  bool start(const Tile& tile, const float* w, const float* next_w) {
    tile_ = &tile, w_ = w;
    const Tile t = tile;
    float* const bounds = bounds_;
    constexpr int kColumnParts = 16 / kWidth;
    Vec column[kColumnParts] = {}, zero[kColumnParts] = {};
    const auto step = [&](Index j, int i, Vec weights) {
      const Vec bound = t.bound(j, weights);
      store(bounds + j, bound);
      column[i] = max(column[i], bound);
      zero[i] = fma(weights, Vec{}, zero[i]);
    };
    Index j = 0;
    for (; j + 16 <= t.size; j += 16) {
      prefetch(next_w + j);
      EACH(i, kColumnParts) step(j + i * kWidth, i, load(w + j + i * kWidth));
    }
    for (; j < t.size; j += kWidth) step(j, 0, load_first(w + j, t.size - j));
    Vec least = column[0], most = column[0];
    UNROLL for (int i = 1; i < kColumnParts; ++i) {
      least = min(least, column[i]), most = max(most, column[i]), zero[0] += zero[i];
    }
    // Some 50 bounds reach the least of 16 columns' maxima, however many inputs there are.
    promising_ = max(smallest_lane(least), kSmallest);
    highest_ = largest_lane(most);
    return at_least(zero[0], Vec{}) == kAllLanes;
  }

  float highest_bound() const { return highest_; }

  // The inputs whose bound is at least `cutoff`, rising. Valid until the next list is made.
  List reaching(float cutoff) { return select<false>(cutoff, 0); }

  // Finds the k largest distances. Afterwards `top(i)` is the i-th.
  template <bool Box> void find_top() {
    for (Index i = 0; i < Index(slots_) * kParts; ++i) top_[i] = Vec{};
    offer<Box>(reaching(promising_));
    // The last neuron's worst lane is a good guess at this one's. It affects only the order of visits.
    float visited = promising_;
    for (float guess = promising_ * last_share_; worst() < visited; guess = 0) {
      const float cutoff = max(worst(), guess);
      if (cutoff < visited) offer<Box>(select<true>(cutoff, visited)), visited = cutoff;
    }
    last_share_ = k_ > 1 && worst() < promising_ ? worst() / promising_ : 0;
  }

  // The least k-th largest distance. No input with a lower bound can change a lane's result.
  float worst() const { return max(top(k_ - 1).smallest(), kSmallest); }

  Lanes top(int i) const {
    Lanes lanes;
    EACH(part, kParts) lanes[part] = top_[Index(part) * slots_ + i];
    return lanes;
  }

  // After `find_top<false>`, writes [k, kTile] codes `sign(x - w) * (j + 1)` that name the winning inputs.
  // Among equal distances the lowest index comes first, and a distance of 0 gets the code 0.
  void name_winners(int32_t* codes) {
    const List list = reaching(worst());
    for (int part = 0; part < kParts; ++part) {
      Vec* top = top_ + Index(part) * slots_;
      if (k_ == 1) name_distinct<1>(list, part, top);
      else if (k_ <= kRegisterSlots && distinct(top)) name_distinct<kRegisterSlots>(list, part, top);
      else name_tied(list, part, top);
      for (Index i = 0; i < k_; ++i) store(codes + i * kTile + part * kWidth, (Vec)codes_[i]);
    }
  }

 private:
  template <bool Capped> List select(float from, float below) {
    const float* const bounds = bounds_;
    const int32_t* end = append_where(list_, 0, tile_->size, [=](Index j) {
      const Vec bound = load(bounds + j);
      return at_least(bound, splat(from)) & (Capped ? ~at_least(bound, splat(below)) : kAllLanes);
    });
    return {list_, end - list_};
  }

  template <bool Box> void offer(List list) {
    if (k_ == 1) raise_maximum<Box>(list);
    else if (k_ <= kRegisterSlots) merge_list<Box>(list);
    else insert_list<Box>(list);
  }

  template <bool Box> void merge_list(List list) {
    const Tile tile = *tile_;
    const float* const w = w_;
    for (int first = 0; first < kParts; first += kSlice) {
      Vec top[kSlice][kRegisterSlots], four[kSlice][4];
      EACH(s, kSlice)
        EACH(rank, kRegisterSlots) top[s][rank] = top_[(first + s) * kRegisterSlots + rank];
      const auto distance = [&](Index i, int s) {
        return tile.distance<Box>(list.index[i], first + s, splat(w[list.index[i]]));
      };
      Index i = 0;
      for (; i + 4 <= list.size; i += 4) {
        EACH(n, 4)
          EACH(s, kSlice) four[s][n] = distance(i + n, s);
        EACH(s, kSlice) merge(four[s], top[s]);
      }
      EACH(n, 4)
        EACH(s, kSlice) four[s][n] = i + n < list.size ? distance(i + n, s) : Vec{};
      EACH(s, kSlice) merge(four[s], top[s]);
      EACH(s, kSlice)
        EACH(rank, kRegisterSlots) top_[(first + s) * kRegisterSlots + rank] = top[s][rank];
    }
  }

  template <bool Box> void insert_list(List list) {
    for (int part = 0; part < kParts; ++part) {
      Vec* const top = top_ + Index(part) * slots_;
      for (Index i = 0; i < list.size; ++i) {
        const Vec d = tile_->distance<Box>(list.index[i], part, splat(w_[list.index[i]]));
        if (at_least(top[k_ - 1], d) == kAllLanes) continue;
        for (int rank = k_ - 1; rank > 0; --rank) top[rank] = max(top[rank], min(top[rank - 1], d));
        top[0] = max(top[0], d);
      }
    }
  }

  template <bool Box> void raise_maximum(List list) {
    Lanes largest = top(0);
    for (Index i = 0; i < list.size; ++i) {
      const Index j = list.index[i];
      EACH(part, kParts) {
        largest[part] = max(largest[part], tile_->distance<Box>(j, part, splat(w_[j])));
      }
    }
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

  // Lists the inputs at which some lane reaches `last`. `to` has room for the whole list.
  INLINE List winners_among(List list, int part, Vec last, int32_t* to) const {
    const Lanes* const x = tile_->above;
    const float* const w = w_;
    Index count = 0;
    for (Index i = 0; i < list.size; ++i) {
      const int32_t j = to[count] = list.index[i];
      count += at_least(abs(x[j][part] - w[j]), last) != 0;
    }
    return {to, count};
  }

  // A distance then tells its rank. Going backwards leaves the lowest index where the last rank is tied.
  template <int K> void name_distinct(List list, int part, const Vec* slots) {
    if (K > 1) list = winners_among(list, part, slots[k_ - 1], winners_);
    Vec top[K];
    IntVec codes[K];
    EACH(rank, K) top[rank] = slots[rank], codes[rank] = IntVec{};
    for (Index i = list.size - 1; i >= 0; --i) {
      const int32_t j = list.index[i];
      const Vec difference = tile_->above[j][part] - w_[j];
      const IntVec code = code_of(j, difference);
      EACH(rank, K) codes[rank] = abs(difference) == top[rank] ? code : codes[rank];
    }
    EACH(rank, K) codes_[rank] = top[rank] > 0 ? codes[rank] : IntVec{};
  }

  // Inserts the winners again, with their codes. Each must beat, not equal, those that came before.
  void name_tied(List list, int part, Vec* top) {
    list = winners_among(list, part, top[k_ - 1], winners_);
    for (int rank = 0; rank < k_; ++rank) top[rank] = Vec{}, codes_[rank] = IntVec{};
    for (Index i = 0; i < list.size; ++i) {
      const int32_t j = list.index[i];
      const Vec difference = tile_->above[j][part] - w_[j], d = abs(difference);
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
  float* bounds_;
  int32_t *list_, *winners_;
  Vec* top_;  // [kParts, slots_]
  IntVec* codes_;
  const Tile* tile_ = nullptr;
  const float* w_ = nullptr;
  float promising_ = 0, highest_ = 0, last_share_ = 0;
};

}  // namespace
}  // namespace lipnets
