// A line (a tripwire): which tracks cross it, and in which direction.
//
// A track is on a side only after it has been clear of the line there for some time. So a person
// who stands on the line stays on the side that they came from. A track has crossed when its side
// changes and its path went between the line's ends.
#pragma once

#include <unordered_map>

#include "falconet/analytics/debounce.hpp"
#include "falconet/analytics/filter.hpp"

namespace falconet::analytics {

struct LineOptions {
  Filter filter;
  Point start;
  Point end;
  Anchor anchor = Anchor::kBottom;
  double cross_after = 0;
};

struct LineCrossing {
  TrackState track;
  bool is_inwards = false;  // From the line's left to its right.
};

class Line {
 public:
  // Throws std::invalid_argument if the ends are the same point.
  explicit Line(LineOptions options);

  // Throws as the constructor does. Crossings that have begun go on, unless the ends or the anchor
  // have changed: a track would then seem to jump.
  void configure(LineOptions options);

  std::vector<LineCrossing> update(const TrackedResult& result);

  // Forgets a track. It may cross now: a slow camera may show an object only once beyond the line,
  // before it is out of view.
  std::optional<LineCrossing> track_ended(const TrackState& track, const std::string& model);

 private:
  enum class Side { kUnknown, kLeft, kRight };

  struct Trajectory {
    LinePosition position;
    Side side = Side::kUnknown;
    bool went_between = false;
    bool matched_filter = false;
    std::optional<Debouncer> crossing;

    void move(const LinePosition& next);
  };

  bool changes_side(Trajectory& path, const TrackState& track, double clearance,
                    const TrackedResult& result) const;
  [[nodiscard]] std::optional<LineCrossing> crossing_of(const Trajectory& path,
                                                        const TrackState& track,
                                                        const std::string& model) const;

  LineOptions options_;
  std::unordered_map<TrackKey, Trajectory> trajectories_;
};

}  // namespace falconet::analytics
