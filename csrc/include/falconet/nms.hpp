// Greedy non-maximum suppression.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace falconet {

struct Candidates {
  std::size_t count = 0;
  const float* boxes = nullptr;  // x1, y1, x2, y2 for each.
  const float* scores = nullptr;
  const std::int64_t* classes = nullptr;  // If given, a box only suppresses its own class.
};

// Indices of the boxes that overlap no better kept box by more than `iou`, best score first, and
// of equal scores the lower index first. A NaN score or a coordinate that is not finite drops its
// candidate. Throws std::invalid_argument unless `iou` is from 0 to 1.
std::vector<std::int64_t> nms(const Candidates& candidates, double iou,
                              std::optional<std::size_t> limit = {});

}  // namespace falconet
