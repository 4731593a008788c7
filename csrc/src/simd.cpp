#include "falconet/simd.hpp"

#include <atomic>

#include "kernels/kernels.hpp"
#include "refuse.hpp"

#ifdef FALCONET_X86
#include <cpuid.h>
#endif

namespace falconet {
namespace {

#ifdef FALCONET_X86
struct X86Support {
  bool avx2 = false;
  bool avx512 = false;
};

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// CPUID alone is not enough: the OS must also save the wide registers, which XCR0 tells.
X86Support x86_support() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) == 0) return {};
  if (!has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return {};
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return {};
  unsigned saved = 0;
  __asm__ volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  constexpr unsigned kYmmState = 0x06;
  constexpr unsigned kZmmState = 0xe0;
  const bool avx2 = has_all(saved, kYmmState) && has_all(ebx, bit_AVX2);
  return {avx2, avx2 && has_all(saved, kZmmState) && has_all(ebx, bit_AVX512F | bit_AVX512BW)};
}
#endif

std::vector<const Kernels*> runnable() {
  std::vector<const Kernels*> found;
#ifdef FALCONET_X86
  const X86Support support = x86_support();
  if (support.avx512) found.push_back(&kAvx512Kernels);
  if (support.avx2) found.push_back(&kAvx2Kernels);
#endif
#ifdef FALCONET_NEON
  found.push_back(&kNeonKernels);  // Every AArch64 processor that runs Linux has it.
#endif
  found.push_back(&kPortableKernels);
#ifdef FALCONET_SIMDE
  found.push_back(&kAvx512SimdeKernels);
#endif
  return found;
}

std::atomic<const Kernels*>& active() {
  static std::atomic<const Kernels*> kernels{runnable().front()};
  return kernels;
}

}  // namespace

const Kernels& active_kernels() { return *active().load(); }

std::string simd_target() { return active_kernels().name; }

std::vector<std::string> simd_targets() {
  std::vector<std::string> names;
  for (const Kernels* kernels : runnable()) names.emplace_back(kernels->name);
  return names;
}

void force_simd_target(const std::string& name) {
  std::string known;
  for (const Kernels* kernels : runnable()) {
    if (name == kernels->name) {
      active().store(kernels);
      return;
    }
    known += known.empty() ? "" : ", ";
    known += kernels->name;
  }
  refuse("SIMD target: found '", name, "', expected one of ", known);
}

}  // namespace falconet
