// What preprocessing should give: each pixel worked out by itself, in doubles, from the textbook
// formulas. It calls nothing in the library.
#pragma once

#include <optional>
#include <vector>

#include "falconet/preprocess.hpp"
#include "picture.hpp"

namespace falconet::test {

// Normalised but not rounded, in the order of the output tensor.
std::vector<double> reference(const Picture& picture, const Options& options,
                              const std::optional<Box>& crop);
std::vector<double> reference(const Picture& picture, const Options& options, const Quad& crop);

}  // namespace falconet::test
