// A zone: which tracks enter it, dwell in it and leave it.
//
// Two things prevent flicker. A change must last for some time (debounce). And a track leaves only
// when it is well outside (hysteresis), so a person who stands on the edge enters once.
#pragma once

#include "falconet/analytics/debounce.hpp"
#include "falconet/analytics/filter.hpp"

namespace falconet::analytics {

struct ZoneOptions {
  Filter filter;
  Polygon polygon;
  Anchor anchor = Anchor::kBottom;
  double enter_after = 0;
  double leave_after = 0;
  double dwell_after = 0;  // 0 for never.
};

struct ZoneEvent {
  enum class Type { kEntered, kDwelling, kLeft };

  Type type = Type::kEntered;
  TrackState track;
  double duration = 0;  // Of the visit so far, in seconds with three decimals.
};

class Zone {
 public:
  struct Visit {
    TrackState track;  // At its latest detection, like `model` and `aspect`.
    std::string model;
    double aspect = 1;
    double since = 0;
    double last_inside = 0;
    bool is_dwelling = false;
  };

  explicit Zone(ZoneOptions options) : options_(std::move(options)) {}

  std::vector<ZoneEvent> update(const TrackedResult& result);

  // Forgets a track. Returns the duration of its visit, if it had one.
  std::optional<double> leave(TrackKey key);

  [[nodiscard]] const std::map<TrackKey, Visit>& visits() const { return visits_; }

 private:
  std::optional<ZoneEvent> enter(const TrackState& track, const TrackedResult& result);
  std::optional<ZoneEvent> stay(Visit& visit, const TrackState& track, const TrackedResult& result);
  Debouncer& debouncer_of(TrackKey key, double now);

  ZoneOptions options_;
  std::map<TrackKey, Visit> visits_;
  std::map<TrackKey, Debouncer> changing_;  // The tracks that are entering or leaving.
};

}  // namespace falconet::analytics
