// Some of a neuron's places, packed for the inner loops. A place then costs them two loads, and no
// arithmetic on addresses.
#pragma once

#include "tile.h"

namespace lipnets {
namespace {

struct Picks {
  static constexpr int kUnit = 8;  // bytes: the largest factor that an x86 address applies for free
  static_assert(kMostInputs * (sizeof(Lanes) / kUnit) <= 1ull << 32);

  uint32_t* offset;  // of the input's lanes, in units
  float* shift;      // -w
  Index size;

  // For a list of `places`, with the whole vectors that are written past its end.
  static Index room(Index places) { return round_up(places, kWidth) + kWidth; }
  static Picks with_room(Workers& workers, Index room) {
    return {allocate<uint32_t>(workers, room), allocate<float>(workers, room), 0};
  }
  INLINE Picks from(Index i, Index count) const { return {offset + i, shift + i, count}; }

  // Takes the places below `places` whose bit is set in `test(j)`, which covers a vector of them.
  template <class Test> INLINE void fill(const int32_t* input, const float* w, Index places, Test test) {
    using Unsigned = uint32_t __attribute__((vector_size(4 * kWidth)));
    const Picks to = *this;
    Index count = 0;
    for (Index j = 0; j < places; j += kWidth) {
      const Bits bits = test(j);
      const Unsigned units = (Unsigned)load_first(input + j, places - j) * uint32_t(sizeof(Lanes) / kUnit);
      store(to.offset + count, chosen_lanes((Vec)units, bits));
      store(to.shift + count, chosen_lanes(-load_first(w + j, places - j), bits));
      count += __builtin_popcount(bits);
    }
    end_at(count);
  }

  // The same for a dense neuron's list.
  INLINE void fill(const float* w, List list) {
    for (Index i = 0; i < list.size; ++i)
      offset[i] = uint32_t(list.index[i]) * uint32_t(sizeof(Lanes) / kUnit), shift[i] = -w[list.index[i]];
    end_at(list.size);
  }

  template <class L> INLINE L& of(L* all, Index i) const {
    return *(L*)((const char*)all + Index(offset[i]) * kUnit);
  }
  INLINE Vec difference(const Lanes* x, Index i, int part) const { return of(x, i)[part] + shift[i]; }

  INLINE Lanes largest_distance(const Lanes* x) const {
    Lanes largest[2] = {};  // two chains, to hide the latency of each
    Index i = 0;
    for (; i + 4 <= size; i += 4)
      EACH(n, 4)
        EACH(part, kParts) largest[n % 2][part] = max_abs(largest[n % 2][part], difference(x, i + n, part));
    for (; i < size; ++i)
      EACH(part, kParts) largest[0][part] = max_abs(largest[0][part], difference(x, i, part));
    EACH(part, kParts) largest[0][part] = max(largest[0][part], largest[1][part]);
    return largest[0];
  }

 private:
  // A loop may read a few entries past the end, so those name input 0.
  INLINE void end_at(Index count) { store(offset + count, Vec{}), store(shift + count, Vec{}), size = count; }
};

}  // namespace
}  // namespace lipnets
