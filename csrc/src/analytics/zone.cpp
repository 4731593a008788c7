#include "falconet/analytics/zone.hpp"

#include <algorithm>
#include <cmath>

namespace falconet::analytics {
namespace {

// To three decimals, as Python's `round` does it.
double rounded(double seconds) {
  const double milliseconds = seconds * 1000;
  // If the product was itself rounded to a half, its error decides the direction.
  const double error = std::fma(seconds, 1000, -milliseconds);
  const double nearest = std::nearbyint(milliseconds);
  const bool is_false_half = std::abs(milliseconds - nearest) == 0.5 && error != 0;
  return (is_false_half ? milliseconds + std::copysign(0.5, error) : nearest) / 1000;
}

}  // namespace

std::vector<ZoneEvent> Zone::update(const TrackedResult& result) {
  std::vector<ZoneEvent> events;
  for (const TrackState& track : result.tracks) {
    const auto visit = visits_.find(track.key);
    auto event = visit == visits_.end() ? enter(track, result) : stay(visit->second, track, result);
    if (event) events.push_back(std::move(*event));
  }
  return events;
}

bool Zone::resume(const TrackedResult& result, TrackKey key, double since, bool is_dwelling) {
  const auto track = std::find_if(result.tracks.begin(), result.tracks.end(),
                                  [&](const TrackState& one) { return one.key == key; });
  if (track == result.tracks.end() || visits_.count(key) > 0) return false;
  visits_[key] = {*track, result.model, result.aspect, since, result.now, is_dwelling};
  changing_.erase(key);
  return true;
}

std::optional<double> Zone::leave(TrackKey key) {
  changing_.erase(key);
  const auto visit = visits_.extract(key);
  if (!visit) return {};
  return rounded(visit.mapped().last_inside - visit.mapped().since);
}

std::optional<ZoneEvent> Zone::enter(const TrackState& track, const TrackedResult& result) {
  const Point anchor = anchor_of(track.last.box, options_.anchor, result.aspect);
  if (!options_.polygon.contains(anchor, result.aspect)) {
    if (!changing_.empty() && options_.filter.covers(result.model, track.label)) {
      changing_.erase(track.key);
    }
    return {};
  }
  // Score and size decide only the entry, so that their flicker does not end a visit.
  if (!options_.filter.matches(track, result)) return {};
  Debouncer& debouncer = debouncer_of(track.key, result.now);
  if (!debouncer.add(result, options_.enter_after) || !track.id) return {};
  visits_[track.key] = {track, result.model, result.aspect, debouncer.since, result.now};
  const double duration = rounded(result.now - debouncer.since);
  changing_.erase(track.key);
  return ZoneEvent{ZoneEvent::Type::kEntered, track, duration};
}

std::optional<ZoneEvent> Zone::stay(Visit& visit, const TrackState& track,
                                    const TrackedResult& result) {
  visit.track = track;
  visit.aspect = result.aspect;
  const Point anchor = anchor_of(track.last.box, options_.anchor, result.aspect);
  if (options_.polygon.distance_outside(anchor, result.aspect) > margin(track)) {
    if (!debouncer_of(track.key, result.now).add(result, options_.leave_after)) return {};
    return ZoneEvent{ZoneEvent::Type::kLeft, track, leave(track.key).value_or(0)};
  }
  changing_.erase(track.key);
  visit.last_inside = result.now;
  if (visit.is_dwelling || options_.dwell_after <= 0) return {};
  const double duration = rounded(result.now - visit.since);
  if (duration < options_.dwell_after) return {};
  visit.is_dwelling = true;
  return ZoneEvent{ZoneEvent::Type::kDwelling, track, duration};
}

Debouncer& Zone::debouncer_of(TrackKey key, double now) {
  return changing_.try_emplace(key, Debouncer{now}).first->second;
}

}  // namespace falconet::analytics
