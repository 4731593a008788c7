// AVX-512 F and BW. Tests compile this file a second time, over SIMDe, for processors without them.
#ifdef FALCONET_OVER_SIMDE
#include "simde_avx512.hpp"
#else
#include <immintrin.h>
#endif

#include "body.hpp"

namespace falconet {
namespace {

struct Avx512 {
  static constexpr int kLanes = 16;
  using Floats = __m512;

  static Floats splat(float value) { return _mm512_set1_ps(value); }
  static Floats load(const float* from) { return _mm512_loadu_ps(from); }
  static Floats mul_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static Floats clamp(Floats value, Floats low, Floats high) {
    return _mm512_min_ps(_mm512_max_ps(value, low), high);
  }

  template <int kRun, int kSampleBytes>
  class Taps {
   public:
    Taps(const std::uint8_t* picks, const std::int16_t* weights)
        : order_(_mm512_loadu_si512(picks)), shares_(_mm512_loadu_si512(weights)) {}

    Floats blend(const std::uint8_t* row, const std::int32_t* windows) const {
      // Each 128-bit quarter holds four outputs; this is right for those of its nth run.
      const auto pick = [&](int nth) {
        const auto window = [&](int quarter) {
          const std::uint8_t* start = row + windows[quarter * 4 / kRun + nth];
          return _mm_loadu_si128(reinterpret_cast<const __m128i*>(start));
        };
        __m512i bytes = _mm512_broadcast_i32x4(window(0));
        constexpr int kStep = kRun == 8 ? 2 : 1;  // A run of 8 covers two quarters.
        for (int quarter = kStep; quarter < 4; quarter += kStep) {
          const auto from_here = static_cast<std::uint16_t>(0xffff << (4 * quarter));
          bytes = _mm512_mask_broadcast_i32x4(bytes, from_here, window(quarter));
        }
        return _mm512_shuffle_epi8(bytes, order_);
      };
      __m512i pairs = pick(0);
      if constexpr (kRun == 2) pairs = _mm512_mask_blend_epi32(0xcccc, pairs, pick(1));
      if constexpr (kRun == 1) {
        pairs = _mm512_mask_blend_epi32(0xcccc, _mm512_mask_blend_epi32(0x2222, pairs, pick(1)),
                                        _mm512_mask_blend_epi32(0x8888, pick(2), pick(3)));
      }
      if constexpr (kSampleBytes == 1) return _mm512_cvtepi32_ps(_mm512_madd_epi16(pairs, shares_));
      // The multiplication is signed: take 32768 off each sample, and put it back on the sum.
      pairs = _mm512_xor_si512(pairs, _mm512_set1_epi16(-32768));
      return _mm512_cvtepi32_ps(_mm512_add_epi32(_mm512_madd_epi16(pairs, shares_),
                                                 _mm512_set1_epi32(32768 * kWeightOne)));
    }

   private:
    __m512i order_;
    __m512i shares_;
  };

  // 3 and 16 share no factor, so one permutation of a plane puts each of its values in the lane
  // that it has in one of the three results.
  static void interleave(Floats (&pixels)[3]) {
    static constexpr std::int32_t kOrder[kLanes + 2] = {10, 5, 0, 11, 6, 1, 12, 7,  2,
                                                        13, 8, 3, 14, 9, 4, 15, 10, 5};
    const Floats a = _mm512_permutexvar_ps(_mm512_loadu_si512(kOrder + 2), pixels[0]);
    const Floats b = _mm512_permutexvar_ps(_mm512_loadu_si512(kOrder + 1), pixels[1]);
    const Floats c = _mm512_permutexvar_ps(_mm512_loadu_si512(kOrder), pixels[2]);
    const auto in_turn = [](Floats first, Floats second, Floats third) {
      return _mm512_mask_blend_ps(0x4924, _mm512_mask_blend_ps(0x2492, first, second), third);
    };
    pixels[0] = in_turn(a, b, c);
    pixels[1] = in_turn(b, c, a);
    pixels[2] = in_turn(c, a, b);
  }

  static void store_float32(void* to, Floats value) { _mm512_storeu_ps(to, value); }
  static void store_float16(void* to, Floats value) {
    const __m256i halves = _mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
    std::memcpy(to, &halves, sizeof halves);
  }
  static void store_uint8(void* to, Floats value) {
    const __m128i bytes = _mm512_cvtepi32_epi8(_mm512_cvttps_epi32(value));
    std::memcpy(to, &bytes, sizeof bytes);
  }
};

}  // namespace

#ifdef FALCONET_OVER_SIMDE
constexpr Kernels kAvx512SimdeKernels = Body<Avx512>::kernels("avx512-simde");
#else
constexpr Kernels kAvx512Kernels = Body<Avx512>::kernels("avx512");
#endif

}  // namespace falconet
