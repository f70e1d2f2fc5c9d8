// Powers of t = (x - w) * scale, where the scale is about 1 over the largest distance. Each class has
//   add(d, scale, sums):      sums += |t|^p
//   slope(d, scale, slopes):  slopes = sign(d) |t|^(p - 1), and 0 at d = 0
// Both round t alike, so that the slopes agree with the sum however large p is.
#pragma once

#include "hits.cuh"

namespace lipnets::cuda {

constexpr float kSmallestNormal = 0x1p-126f;

// 0 for distances so small that they count as 0. Otherwise its last bit is set, for ChainPower.
DEVICE float scale_for(float largest) {
  return largest < kSmallestNormal ? 0 : __uint_as_float(__float_as_uint(1 / largest) | 1);
}

// p = 4, 5, 6 or 7 times a power of two, from 8 to 1792: what `train.p_rounded` schedules.
// The branches are uniform, and each spans a whole array of products.
class ChainPower {
 public:
  static DEVICE bool fits(float p) { return p >= 8 && p < 2048 && (__float_as_uint(p) & 0x1fffff) == 0; }

  DEVICE explicit ChainPower(float p)
      : base_(4 + (__float_as_uint(p) >> 21 & 3)), squarings_((__float_as_uint(p) >> 23) - 130) {}

  DEVICE void add(const Share& d, const Share& scale, Share& sums) const {
    Share t, root;
    half_power(d, scale, t, root);
    EACH(i, kShare) sums[i] = fmaf(root[i], root[i], sums[i]);
  }

  // The chain to p - 1 is nearly twice as long as that to p, and the special-function unit is idle.
  DEVICE void slope(const Share& d, const Share& scale, Share& slopes) const {
    Share t;
    half_power(d, scale, t, slopes);
    EACH(i, kShare) slopes[i] *= slopes[i] * fast_reciprocal(t[i]);
  }

 private:
  DEVICE void half_power(const Share& d, const Share& scale, Share& t, Share& root) const {
    // `slope` divides by t. The scale's mantissa is odd, so the product is no power of two and cannot cancel
    // the offset: |t| >= 2^-108. The offset's own 8th power is 0.
    EACH(i, kShare) t[i] = fmaf(d[i], scale[i], 0x1p-60f), root[i] = t[i] * t[i];
    if (base_ & 2) EACH(i, kShare) root[i] *= t[i];
    EACH(i, kShare) root[i] *= root[i];
    if (base_ & 1) EACH(i, kShare) root[i] *= t[i];
    EACH(bit, 3) {
      if (squarings_ >> bit & 1) EACH(step, 1 << bit) EACH(i, kShare) root[i] *= root[i];
    }
  }

  unsigned base_, squarings_;  // p / 2 = base * 2^squarings
};

// Any other p above 2, by two special-function instructions a pair, which then set the pace.
struct RealPower {
  float p;

  DEVICE void add(const Share& d, const Share& scale, Share& sums) const {
    EACH(i, kShare) sums[i] += fast_exp2(p * fast_log2(fabsf(d[i] * scale[i])));
  }

  DEVICE void slope(const Share& d, const Share& scale, Share& slopes) const {
    EACH(i, kShare) {
      const float t = d[i] * scale[i];
      slopes[i] = t * fast_exp2((p - 2) * fast_log2(fabsf(t)));
    }
  }
};

// Up to p = 2, |t|^(p - 2) does not vanish at 0.
struct LowPower : RealPower {
  DEVICE void slope(const Share& d, const Share& scale, Share& slopes) const {
    EACH(i, kShare) {
      // The offset keeps the logarithm finite, which p = 1 multiplies by 0.
      const float size = fast_exp2((p - 1) * fast_log2(fmaf(fabsf(d[i]), scale[i], kSmallestNormal)));
      slopes[i] = d[i] == 0 ? 0 : copysignf(size, d[i]);
    }
  }
};

template <class Use>
DEVICE void with_power(float p, Use use) {
  if (p == 8) {
    use(ChainPower(8));  // where every schedule starts, and least is skipped: its branches fold away
  } else if (ChainPower::fits(p)) {
    use(ChainPower(p));
  } else if (p > 2) {
    use(RealPower{p});
  } else {
    use(LowPower{p});
  }
}

}  // namespace lipnets::cuda
