// The instruction set that the kernels use, picked when the program runs.
#pragma once

#include <string>
#include <vector>

namespace falconet {

// "avx512", "avx2", "neon" or "portable".
std::string simd_target();

// The targets that this build and this machine can run, best first.
std::vector<std::string> simd_targets();

// For tests and benchmarks; holds for the whole process. Throws std::invalid_argument for a name
// that is not in simd_targets().
void force_simd_target(const std::string& name);

}  // namespace falconet
