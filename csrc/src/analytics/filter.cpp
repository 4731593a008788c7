#include "falconet/analytics/filter.hpp"

#include <algorithm>

namespace falconet::analytics {

bool Filter::covers(const std::string& model, const Label& label) const {
  return (models.empty() || models.count(model) > 0) &&
         (folded_labels.empty() || folded_labels.count(label.folded) > 0);
}

bool Filter::matches(const std::string& model, const Label& label, double score,
                     double area) const {
  return score >= min_score && min_area <= area && area <= max_area && covers(model, label);
}

bool Filter::matches(const TrackState& track, const TrackedResult& result) const {
  return matches(result.model, track.label, track.last.score,
                 area_of(track.last.box, result.aspect));
}

bool DetectionFilter::keeps(const DetectedBox& detection, const std::string& model,
                            double aspect) const {
  const double area = area_of(detection.box, aspect);
  const auto matches = [&](const Filter& filter) {
    return filter.matches(model, detection.label, detection.score, area);
  };
  const auto hides = [&](const Mask& mask) {
    return mask.polygon.contains(anchor_of(detection.box, mask.anchor, aspect), aspect) &&
           matches(mask.filter);
  };
  return (filters.empty() || std::any_of(filters.begin(), filters.end(), matches)) &&
         std::none_of(masks.begin(), masks.end(), hides);
}

}  // namespace falconet::analytics
