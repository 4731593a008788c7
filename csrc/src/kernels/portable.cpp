// Plain C++. The loops over four lanes are there for the compiler to vectorise if it can.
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
  struct Floats {
    float lane[kLanes];
  };

  template <class Function>
  static Floats each(Function lane) {
    return {{lane(0), lane(1), lane(2), lane(3)}};
  }

  static Floats splat(float value) { return {{value, value, value, value}}; }
  static Floats load(const float* from) { return {{from[0], from[1], from[2], from[3]}}; }
  static Floats mul(Floats a, Floats b) {
    return each([&](int i) { return a.lane[i] * b.lane[i]; });
  }
  static Floats mul_add(Floats a, Floats b, Floats c) {
    return each([&](int i) { return a.lane[i] * b.lane[i] + c.lane[i]; });
  }
  static Floats clamp(Floats value, Floats low, Floats high) {
    return each([&](int i) {
      const float raised = value.lane[i] > low.lane[i] ? value.lane[i] : low.lane[i];
      return raised < high.lane[i] ? raised : high.lane[i];
    });
  }

  template <int kRun, int kSampleBytes>
  static Floats blend(const std::uint8_t* row, const std::int32_t* windows,
                      const std::uint8_t* picks, const std::int16_t* weights) {
    return each([&](std::ptrdiff_t i) {
      const auto weighed = [&](std::ptrdiff_t tap) {
        const std::uint8_t* at = row + windows[i / kRun] + picks[2 * tap];
        std::uint16_t sample = *at;
        if constexpr (kSampleBytes == 2) std::memcpy(&sample, at, sizeof sample);
        return sample * weights[tap];
      };
      return static_cast<float>(weighed(2 * i) + weighed(2 * i + 1));
    });
  }

  static void interleave(Floats (&pixels)[3]) {
    const Floats planes[3] = {pixels[0], pixels[1], pixels[2]};
    for (int i = 0; i < 3 * kLanes; ++i) {
      pixels[i / kLanes].lane[i % kLanes] = planes[i % 3].lane[i / 3];
    }
  }

  static void store_float32(void* to, Floats value) { std::memcpy(to, &value, sizeof value); }
  static void store_float16(void* to, Floats value) {
    std::uint16_t halves[kLanes];
    for (int i = 0; i < kLanes; ++i) halves[i] = to_half(value.lane[i]);
    std::memcpy(to, halves, sizeof halves);
  }
  static void store_uint8(std::uint8_t* to, Floats value) {
    for (int i = 0; i < kLanes; ++i) to[i] = static_cast<std::uint8_t>(value.lane[i]);
  }
};

}  // namespace

constexpr Kernels kPortableKernels = Body<Portable>::kernels("portable");

}  // namespace falconet
