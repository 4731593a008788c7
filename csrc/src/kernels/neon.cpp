// NEON, on little-endian AArch64.
#include <arm_neon.h>

#include "body.hpp"

namespace falconet {
namespace {

struct Neon {
  static constexpr int kLanes = 4;
  using Floats = float32x4_t;

  static Floats splat(float value) { return vdupq_n_f32(value); }
  static Floats load(const float* from) { return vld1q_f32(from); }
  static Floats mul_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static Floats clamp(Floats value, Floats low, Floats high) {
    return vminq_f32(vmaxq_f32(value, low), high);
  }

  template <int kRun, int kSampleBytes>
  class Taps {
   public:
    Taps(const std::uint8_t* picks, const std::int16_t* weights)
        : order_(vld1q_u8(picks)), shares_(vreinterpretq_u16_s16(vld1q_s16(weights))) {}

    Floats blend(const std::uint8_t* row, const std::int32_t* windows) const {
      // Right for the outputs of the nth run.
      const auto pick = [&](int nth) {
        return vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(row + windows[nth]), order_));
      };
      uint32x4_t pairs = pick(0);
      if constexpr (kRun == 2) pairs = vcombine_u32(vget_low_u32(pairs), vget_high_u32(pick(1)));
      if constexpr (kRun == 1) {
        pairs = vcopyq_laneq_u32(pairs, 1, pick(1), 1);
        pairs = vcopyq_laneq_u32(pairs, 2, pick(2), 2);
        pairs = vcopyq_laneq_u32(pairs, 3, pick(3), 3);
      }
      const uint16x8_t samples = vreinterpretq_u16_u32(pairs);
      return vcvtq_f32_u32(vpaddq_u32(vmull_u16(vget_low_u16(samples), vget_low_u16(shares_)),
                                      vmull_high_u16(samples, shares_)));
    }

   private:
    uint8x16_t order_;
    uint16x8_t shares_;
  };

  static void interleave(Floats (&pixels)[3]) {
    float packed[3 * kLanes];
    vst3q_f32(packed, (float32x4x3_t{{pixels[0], pixels[1], pixels[2]}}));
    for (std::ptrdiff_t i = 0; i < 3; ++i) pixels[i] = vld1q_f32(packed + i * kLanes);
  }

  static void store_float32(void* to, Floats value) { std::memcpy(to, &value, sizeof value); }
  static void store_float16(void* to, Floats value) {
    const float16x4_t halves = vcvt_f16_f32(value);
    std::memcpy(to, &halves, sizeof halves);
  }
  static void store_uint8(void* to, Floats value) {
    const uint16x4_t words = vmovn_u32(vcvtq_u32_f32(value));
    const uint8x8_t bytes = vmovn_u16(vcombine_u16(words, words));
    std::memcpy(to, &bytes, kLanes);
  }
};

}  // namespace

constexpr Kernels kNeonKernels = Body<Neon>::kernels("neon");

}  // namespace falconet
