// From a segmentation model's scores to a class for each pixel.
#pragma once

#include <cstdint>
#include <vector>

#include "falconet/tensor.hpp"

namespace falconet {

// One picture's scores, without gaps.
struct Scores {
  const float* data = nullptr;
  int classes = 0;
  int width = 0;
  int height = 0;
  Layout layout = Layout::kNchw;
};

// The best class at each pixel, row by row, had the scores been resized bilinearly to this size.
// Ties go to the lower class and NaN never wins. A bad size throws std::invalid_argument.
std::vector<std::int32_t> best_classes(const Scores& scores, int width, int height);

}  // namespace falconet
