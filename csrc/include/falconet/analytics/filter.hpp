// Which boxes match a filter, and which a camera's filters and masks exclude.
#pragma once

#include <set>

#include "falconet/analytics/geometry.hpp"
#include "falconet/analytics/track.hpp"

namespace falconet::analytics {

struct Filter {
  std::set<std::string> models;         // Empty for any.
  std::set<std::string> folded_labels;  // Empty for any.
  double min_score = 0;
  double min_area = 0;
  double max_area = 1;

  [[nodiscard]] bool covers(const std::string& model, const Label& label) const;
  [[nodiscard]] bool matches(const std::string& model, const Label& label, double score,
                             double area) const;
  [[nodiscard]] bool matches(const TrackState& track, const TrackedResult& result) const;
};

struct Mask {
  Filter filter;
  Polygon polygon;
  Anchor anchor = Anchor::kBottom;
};

struct DetectionFilter {
  std::vector<Filter> filters;
  std::vector<Mask> masks;

  // A detection must match one of the filters, if there are any, and be in no mask that it matches.
  [[nodiscard]] bool keeps(const DetectedBox& detection, const std::string& model,
                           double aspect) const;
};

}  // namespace falconet::analytics
