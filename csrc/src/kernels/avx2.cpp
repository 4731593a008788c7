// AVX2, with FMA and F16C.
#include <immintrin.h>

#include "body.hpp"

namespace falconet {
namespace {

struct Avx2 {
  static constexpr int kLanes = 8;
  using Floats = __m256;

  static Floats splat(float value) { return _mm256_set1_ps(value); }
  static Floats load(const float* from) { return _mm256_loadu_ps(from); }
  static Floats mul_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static Floats clamp(Floats value, Floats low, Floats high) {
    return _mm256_min_ps(_mm256_max_ps(value, low), high);
  }

  template <int kRun, int kSampleBytes>
  class Taps {
   public:
    Taps(const std::uint8_t* picks, const std::int16_t* weights)
        : order_(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(picks))),
          shares_(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(weights))) {}

    Floats blend(const std::uint8_t* row, const std::int32_t* windows) const {
      const auto window = [&](int index) {
        return _mm_loadu_si128(reinterpret_cast<const __m128i*>(row + windows[index]));
      };
      // Each 128-bit half holds four outputs; this is right for those of its nth run.
      const auto pick = [&](int nth) {
        const __m256i bytes = kRun == 8 ? _mm256_broadcastsi128_si256(window(0))
                                        : _mm256_set_m128i(window(4 / kRun + nth), window(nth));
        return _mm256_shuffle_epi8(bytes, order_);
      };
      __m256i pairs = pick(0);
      if constexpr (kRun == 2) pairs = _mm256_blend_epi32(pairs, pick(1), 0xcc);
      if constexpr (kRun == 1) {
        pairs = _mm256_blend_epi32(_mm256_blend_epi32(pairs, pick(1), 0x22),
                                   _mm256_blend_epi32(pick(2), pick(3), 0x88), 0xcc);
      }
      if constexpr (kSampleBytes == 1) return _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, shares_));
      // The multiplication is signed: take 32768 off each sample, and put it back on the sum.
      pairs = _mm256_xor_si256(pairs, _mm256_set1_epi16(-32768));
      return _mm256_cvtepi32_ps(_mm256_add_epi32(_mm256_madd_epi16(pairs, shares_),
                                                 _mm256_set1_epi32(32768 * kWeightOne)));
    }

   private:
    __m256i order_;
    __m256i shares_;
  };

  // 3 and 8 share no factor, so one permutation of a plane puts each of its values in the lane
  // that it has in one of the three results.
  static void interleave(Floats (&pixels)[3]) {
    const Floats a = _mm256_permutevar8x32_ps(pixels[0], _mm256_setr_epi32(0, 3, 6, 1, 4, 7, 2, 5));
    const Floats b = _mm256_permutevar8x32_ps(pixels[1], _mm256_setr_epi32(5, 0, 3, 6, 1, 4, 7, 2));
    const Floats c = _mm256_permutevar8x32_ps(pixels[2], _mm256_setr_epi32(2, 5, 0, 3, 6, 1, 4, 7));
    pixels[0] = _mm256_blend_ps(_mm256_blend_ps(a, b, 0x92), c, 0x24);
    pixels[1] = _mm256_blend_ps(_mm256_blend_ps(c, a, 0x92), b, 0x24);
    pixels[2] = _mm256_blend_ps(_mm256_blend_ps(b, c, 0x92), a, 0x24);
  }

  static void store_float32(void* to, Floats value) {
    _mm256_storeu_ps(static_cast<float*>(to), value);
  }
  static void store_float16(void* to, Floats value) {
    _mm_storeu_si128(static_cast<__m128i*>(to), _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
  static void store_uint8(void* to, Floats value) {
    const __m256i whole = _mm256_cvttps_epi32(value);
    const __m128i words =
        _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
    const __m128i bytes = _mm_packus_epi16(words, words);
    std::memcpy(to, &bytes, kLanes);
  }
};

}  // namespace

constexpr Kernels kAvx2Kernels = Body<Avx2>::kernels("avx2");

}  // namespace falconet
