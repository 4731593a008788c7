#include "falconet/grouping.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "refuse.hpp"

namespace falconet {
namespace {

Corners bounding_box(const BoxGroup& a, const BoxGroup& b) {
  return {std::min(a.box[0], b.box[0]), std::min(a.box[1], b.box[1]), std::max(a.box[2], b.box[2]),
          std::max(a.box[3], b.box[3])};
}

// A group's best partner. A join never lowers a cost, so it stays the best until it is joined.
struct Partner {
  std::size_t index = 0;
  double cost = std::numeric_limits<double>::infinity();  // Above 1, the joined side is too long.
};

Partner best_partner(const std::vector<BoxGroup>& groups, const std::vector<std::size_t>& left,
                     std::size_t one) {
  Partner best{one};
  for (const std::size_t other : left) {
    if (other == one) continue;
    const auto [x1, y1, x2, y2] = bounding_box(groups[one], groups[other]);
    const double cost =
        std::max(x2 - x1, y2 - y1) / std::min(groups[one].max_side, groups[other].max_side);
    if (cost < best.cost || best.index == one) best = {other, cost};
  }
  return best;
}

void check(const BoxGroup& group) {
  const auto is_finite = [](double value) { return std::isfinite(value); };
  if (!std::all_of(group.box.begin(), group.box.end(), is_finite)) {
    refuse("boxes: found NaN or infinity, expected finite numbers");
  }
  if (!is_finite(group.max_side) || group.max_side <= 0) {
    refuse("max_side: found ", group.max_side, ", expected a finite number above 0");
  }
}

double iou(const Corners& a, const Corners& b) {
  const double width = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const double height = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (width <= 0 || height <= 0) return 0;
  const auto area = [](const Corners& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  return width * height / (area(a) + area(b) - (width * height));
}

}  // namespace

std::vector<BoxGroup> join_groups(std::vector<BoxGroup> groups, std::size_t budget) {
  if (budget == 0) refuse("budget: found 0, expected 1 or more");
  std::vector<std::size_t> left;
  for (const BoxGroup& group : groups) {
    check(group);
    left.push_back(left.size());
  }
  std::vector<Partner> partners(groups.size());
  for (const std::size_t one : left) partners[one] = best_partner(groups, left, one);
  while (left.size() > 1) {
    const std::size_t kept = *std::min_element(left.begin(), left.end(), [&](auto a, auto b) {
      return partners[a].cost < partners[b].cost;
    });
    const auto [gone, cost] = partners[kept];
    if (cost > 1 && left.size() <= budget) break;
    BoxGroup& group = groups[kept];
    const BoxGroup& other = groups[gone];
    group.box = bounding_box(group, other);
    group.max_side = std::min(group.max_side, other.max_side);
    group.members.insert(group.members.end(), other.members.begin(), other.members.end());
    left.erase(std::find(left.begin(), left.end(), gone));
    for (const std::size_t one : left) {
      const std::size_t partner = partners[one].index;
      if (partner == kept || partner == gone) partners[one] = best_partner(groups, left, one);
    }
  }
  std::vector<BoxGroup> joined;
  joined.reserve(left.size());
  for (const std::size_t one : left) joined.push_back(std::move(groups[one]));
  return joined;
}

std::vector<std::ptrdiff_t> pair_boxes(const std::vector<Corners>& some,
                                       const std::vector<Corners>& others, double min_iou) {
  std::vector<std::tuple<double, std::size_t, std::size_t>> candidates;
  for (std::size_t one = 0; one < some.size(); ++one) {
    for (std::size_t other = 0; other < others.size(); ++other) {
      const double overlap = iou(some[one], others[other]);
      if (overlap > 0 && overlap >= min_iou) candidates.emplace_back(-overlap, one, other);
    }
  }
  std::sort(candidates.begin(), candidates.end());
  std::vector<std::ptrdiff_t> pairs(some.size(), -1);
  std::vector<bool> is_taken(others.size());
  for (const auto& [order, one, other] : candidates) {
    if (pairs[one] >= 0 || is_taken[other]) continue;
    pairs[one] = static_cast<std::ptrdiff_t>(other);
    is_taken[other] = true;
  }
  return pairs;
}

}  // namespace falconet
