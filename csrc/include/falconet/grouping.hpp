// Gathers boxes into few groups, so that one inference can analyse each group; and into pairs.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace falconet {

using Corners = std::array<double, 4>;  // x1, y1, x2, y2

struct BoxGroup {
  Corners box{};        // The bounding box of the members.
  double max_side = 0;  // The longest side that a group with these members should have.
  std::vector<std::size_t> members;
};

// Joins two groups at a time: the pair whose joined box has the shortest side, relative to the
// lower `max_side`. It stops when that side would be too long, but not before at most `budget`
// groups are left. Throws std::invalid_argument for a budget of 0, a box that is not finite, or a
// `max_side` that is not above 0.
std::vector<BoxGroup> join_groups(std::vector<BoxGroup> groups, std::size_t budget);

// For each of `some`, the index of its pair among `others`, or -1. The pairs with the highest IoU
// are made first, and none below `min_iou`. A box that is empty or not finite has no pair.
std::vector<std::ptrdiff_t> pair_boxes(const std::vector<Corners>& some,
                                       const std::vector<Corners>& others, double min_iou);

}  // namespace falconet
