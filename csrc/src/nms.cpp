#include "falconet/nms.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "falconet/placement.hpp"
#include "refuse.hpp"

namespace falconet {
namespace {

struct Ranked {
  float score;
  std::size_t index;
};

// A box whose corners are the wrong way round overlaps nothing.
bool overlaps(const Box& a, const Box& b, double iou) {
  const double width = std::min(a.x2, b.x2) - std::max(a.x1, b.x1);
  const double height = std::min(a.y2, b.y2) - std::max(a.y1, b.y1);
  if (std::min(width, height) <= 0) return false;
  const double shared = width * height;
  return shared > iou * (a.width() * a.height() + b.width() * b.height() - shared);
}

std::vector<Ranked> usable(const Candidates& candidates) {
  std::vector<Ranked> ranked;
  ranked.reserve(candidates.count);
  for (std::size_t index = 0; index < candidates.count; ++index) {
    const float score = candidates.scores[index];
    const float* box = candidates.boxes + 4 * index;
    if (!std::isnan(score) && std::all_of(box, box + 4, [](float x) { return std::isfinite(x); })) {
      ranked.push_back({score, index});
    }
  }
  return ranked;
}

}  // namespace

std::vector<std::int64_t> nms(const Candidates& candidates, double iou,
                              std::optional<std::size_t> limit) {
  if (std::isnan(iou) || iou < 0 || iou > 1) refuse("iou: found ", iou, ", expected 0 to 1");
  if (candidates.count > 0 && (candidates.boxes == nullptr || candidates.scores == nullptr)) {
    refuse("candidates: found a null pointer, expected boxes and scores");
  }

  // A heap, and tests only against the boxes kept so far: with a limit, most candidates are
  // never ranked or compared at all.
  const auto worse = [](const Ranked& a, const Ranked& b) {
    return a.score != b.score ? a.score < b.score : a.index > b.index;
  };
  std::vector<Ranked> heap = usable(candidates);
  std::make_heap(heap.begin(), heap.end(), worse);

  std::vector<std::int64_t> kept;
  std::unordered_map<std::int64_t, std::vector<Box>> kept_by_class;
  while (!heap.empty() && kept.size() < limit.value_or(candidates.count)) {
    std::pop_heap(heap.begin(), heap.end(), worse);
    const std::size_t index = heap.back().index;
    heap.pop_back();
    const float* corners = candidates.boxes + 4 * index;
    const Box box{corners[0], corners[1], corners[2], corners[3]};
    auto& rivals = kept_by_class[candidates.classes != nullptr ? candidates.classes[index] : 0];
    if (std::none_of(rivals.begin(), rivals.end(),
                     [&](const Box& rival) { return overlaps(box, rival, iou); })) {
      rivals.push_back(box);
      kept.push_back(static_cast<std::int64_t>(index));
    }
  }
  return kept;
}

}  // namespace falconet
