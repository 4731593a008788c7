// AVX-512 under its usual names, by SIMDe. Version 0.7.4 lacks four conversions that the kernel
// uses, so those are made here from SIMDe's narrower ones.
#pragma once

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>

#include <cstdint>
#include <cstring>

namespace falconet {

// Applies `convert` to each `Part` of a vector.
template <class Result, class Part, class Vector, class Convert>
Result by_parts(Vector vector, Convert convert) {
  Result result;
  for (std::size_t index = 0; index < sizeof(Vector) / sizeof(Part); ++index) {
    Part part;
    std::memcpy(&part, reinterpret_cast<char*>(&vector) + index * sizeof part, sizeof part);
    const auto converted = convert(part);
    std::memcpy(reinterpret_cast<char*>(&result) + index * sizeof converted, &converted,
                sizeof converted);
  }
  return result;
}

}  // namespace falconet

// Version 0.7.4 gives this alias the wrong number of arguments.
#undef _mm512_madd_epi16
#define _mm512_madd_epi16(a, b) simde_mm512_madd_epi16(a, b)

#ifndef _mm512_cvtepi32_ps
#define _mm512_cvtepi32_ps(a) by_parts<__m512, __m256i>(a, simde_mm256_cvtepi32_ps)
#endif
#ifndef _mm512_cvttps_epi32
#define _mm512_cvttps_epi32(a) by_parts<__m512i, __m256>(a, simde_mm256_cvttps_epi32)
#endif
#ifndef _mm512_cvtps_ph
#define _mm512_cvtps_ph(a, mode) \
  by_parts<__m256i, __m256>(a, [](__m256 half) { return simde_mm256_cvtps_ph(half, mode); })
#endif
#ifndef _mm512_cvtepi32_epi8
#define _mm512_cvtepi32_epi8(a) \
  by_parts<__m128i, std::int32_t>(a, [](std::int32_t x) { return static_cast<std::uint8_t>(x); })
#endif
