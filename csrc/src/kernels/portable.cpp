// No intrinsics. GCC and Clang turn their generic vectors into whatever the processor has.
#include <cstring>

#include "body.hpp"

namespace falconet {
namespace {

// Rounds to nearest, ties to even. Options that could overflow a half are refused earlier.
std::uint16_t to_half(float value) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  const std::uint32_t sign = (bits >> 16) & 0x8000;
  bits &= 0x7fffffff;
  constexpr std::uint32_t kRebias = (127 - 15) << 23;
  if (bits < kRebias + (1 << 23)) {
    // Subnormal. Floats just above 0.5 are 2^-24 apart, as these are, so the addition rounds.
    const float shifted = (value < 0 ? -value : value) + 0.5F;
    std::memcpy(&bits, &shifted, sizeof bits);
    return static_cast<std::uint16_t>(sign | (bits & 0x7ff));
  }
  return static_cast<std::uint16_t>(sign | ((bits - kRebias + 0xfff + ((bits >> 13) & 1)) >> 13));
}

struct Portable {
  static constexpr int kLanes = 4;
  using Floats = float __attribute__((vector_size(16)));
  using Ints = std::int32_t __attribute__((vector_size(16)));

  static Floats splat(float value) { return Floats{value, value, value, value}; }
  static Floats load(const float* from) { return Floats{from[0], from[1], from[2], from[3]}; }
  static Floats mul_add(Floats a, Floats b, Floats c) { return a * b + c; }
  static Floats clamp(Floats value, Floats low, Floats high) {
    const Floats raised = value > low ? value : low;
    return raised < high ? raised : high;
  }

  template <int kRun, int kSampleBytes>
  class Taps {
   public:
    Taps(const std::uint8_t* picks, const std::int16_t* weights) : picks_(picks) {
      Ints pairs;
      std::memcpy(&pairs, weights, sizeof pairs);
      const Ints second = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? pairs & 0xffff : pairs >> 16;
      weights_ = __builtin_convertvector(second, Floats);
    }

    Floats blend(const std::uint8_t* row, const std::int32_t* windows) const {
      const auto sample = [&](std::ptrdiff_t lane, std::ptrdiff_t tap) {
        const std::uint8_t* at = row + windows[lane / kRun] + picks_[4 * lane + 2 * tap];
        std::uint16_t value = *at;
        if constexpr (kSampleBytes == 2) std::memcpy(&value, at, sizeof value);
        return value;
      };
      const auto samples = [&](int tap) {
        const Ints values{sample(0, tap), sample(1, tap), sample(2, tap), sample(3, tap)};
        return __builtin_convertvector(values, Floats);
      };
      const Floats first = samples(0);
      return first * kWeightOne + (samples(1) - first) * weights_;
    }

   private:
    const std::uint8_t* picks_;
    Floats weights_;
  };

  static void interleave(Floats (&pixels)[3]) {
    const Floats a = pixels[0];
    const Floats b = pixels[1];
    const Floats c = pixels[2];
    pixels[0] = Floats{a[0], b[0], c[0], a[1]};
    pixels[1] = Floats{b[1], c[1], a[2], b[2]};
    pixels[2] = Floats{c[2], a[3], b[3], c[3]};
  }

  static void store_float32(void* to, Floats value) { std::memcpy(to, &value, sizeof value); }
  static void store_float16(void* to, Floats value) {
    std::uint16_t halves[kLanes];
    for (int i = 0; i < kLanes; ++i) halves[i] = to_half(value[i]);
    std::memcpy(to, halves, sizeof halves);
  }
  static void store_uint8(std::uint8_t* to, Floats value) {
    for (int i = 0; i < kLanes; ++i) to[i] = static_cast<std::uint8_t>(value[i]);
  }
};

}  // namespace

constexpr Kernels kPortableKernels = Body<Portable>::kernels("portable");

}  // namespace falconet
