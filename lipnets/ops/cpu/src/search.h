// Finds one neuron's largest distances for all samples of a tile, visiting only inputs that can matter.
//
// One pass bounds every input's distance over the whole tile, at a 32nd of the cost of computing them. The
// inputs with the highest bounds are tried first; afterwards only those whose bound beats the worst lane.
#pragma once

#include "ranking.h"

namespace lipnets {
namespace {

class Search {
 public:
  Search(Workers& workers, Index d_in, int k)
      : ranking_(workers, d_in, k),
        bounds_(allocate<float>(workers, round_up(d_in, kWidth))),
        list_(allocate<int32_t>(workers, d_in + 2 * kWidth)) {}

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

  // Finds the k largest distances, which `ranking()` then holds.
  template <bool Box> void find_top() {
    ranking_.clear();
    ranking_.offer(neuron<Box>(), reaching(promising_));
    // The last neuron's worst lane is a good guess at this one's. It affects only the order of visits.
    float visited = promising_;
    for (float guess = promising_ * last_share_; worst() < visited; guess = 0) {
      const float cutoff = max(worst(), guess);
      if (cutoff < visited) ranking_.offer(neuron<Box>(), select<true>(cutoff, visited)), visited = cutoff;
    }
    last_share_ = ranking_.k() > 1 && worst() < promising_ ? worst() / promising_ : 0;
  }

  // The least k-th largest distance. No input with a lower bound can change a lane's result.
  float worst() const { return max(ranking_.top(ranking_.k() - 1).smallest(), kSmallest); }

  const Ranking& ranking() const { return ranking_; }

  // After `find_top<false>`.
  void name_winners(int32_t* codes) { ranking_.name_winners(neuron<false>(), reaching(worst()), codes); }

 private:
  template <bool Box> Neuron<Box, false> neuron() const { return {tile_->above, tile_->below, w_, nullptr}; }

  template <bool Capped> List select(float from, float below) {
    const float* const bounds = bounds_;
    const int32_t* end = append_where(list_, 0, tile_->size, [=](Index j) {
      const Vec bound = load(bounds + j);
      return at_least(bound, splat(from)) & (Capped ? ~at_least(bound, splat(below)) : kAllLanes);
    });
    return {list_, end - list_};
  }

  Ranking ranking_;
  float* bounds_;
  int32_t* list_;
  const Tile* tile_ = nullptr;
  const float* w_ = nullptr;
  float promising_ = 0, highest_ = 0, last_share_ = 0;
};

}  // namespace
}  // namespace lipnets
