// Debouncing: how far, and for how long, a track must be somewhere before a rule accepts it.
#pragma once

#include <algorithm>

#include "falconet/analytics/track.hpp"

namespace falconet::analytics {

// The hysteresis around a zone's edge or a line, in frame heights.
inline double margin(const TrackState& track) {
  // In box sizes: about 20 cm for a person, and three times a detector's error.
  constexpr double kMargin = 0.2;
  return kMargin * track.size;
}

// Adds up the time in which a track was detected. A gap between detections adds nothing.
struct Debouncer {
  double since = 0;
  double seconds = 0;

  // Whether `needed` is reached. That takes two detections at any rate, unless `is_sure`.
  bool add(const TrackedResult& result, double needed, bool is_sure = false) {
    constexpr double kRounding = 1e-6;
    // Idle time counts only for a state that had begun before it.
    const double elapsed = result.interval + (seconds > 0 ? result.idle_seconds : 0);
    seconds += is_sure ? elapsed : std::min(elapsed, needed / 2);
    return seconds >= needed - kRounding;
  }
};

}  // namespace falconet::analytics
