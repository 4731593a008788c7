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

  // Keeps the visits, and the tracks that are entering or leaving.
  void configure(ZoneOptions options) { options_ = std::move(options); }

  std::vector<ZoneEvent> update(const TrackedResult& result);

  // Gives a track a visit that began earlier, with no event. Call it before `update`. Does nothing,
  // and returns false, if the track is not in the result or has a visit already.
  bool resume(const TrackedResult& result, TrackKey key, double since, bool is_dwelling);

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
