#include "falconet/analytics/track.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "falconet/analytics/geometry.hpp"

namespace falconet::analytics {
namespace {

constexpr double kUnconfirmedSeconds = 0.25;
constexpr double kStillRadius = 0.25;  // In box sizes; four times a detector's error.
constexpr double kStillSeconds = 0.5;
// A stationary object's track is kept for a share of the time it was stationary, or a multiple of
// its longest detection gap. A larger share would keep a person who left between two frames.
constexpr double kStillTimeShare = 0.2;
constexpr double kGapFactor = 3;

TrackKey next_key() {
  static std::atomic<TrackKey> count{0};
  return count++;
}

}  // namespace

Track::Track(const DetectedBox& detection, double now)
    : motion_(detection.box),
      votes_{{detection.label.text, detection.score}},
      still_at_(motion_.centre()),
      still_since_(now) {
  state_.key = next_key();
  state_.label = detection.label;
  state_.last = detection;
  state_.first_seen = state_.last_seen = now;
  state_.size = motion_.size();
}

void Track::update(const DetectedBox& detection, double now) {
  const double gap = now - state_.last_seen;
  motion_.correct(detection.box, gap);
  if (misses_ > 0) longest_gap_ = std::max(longest_gap_, gap);
  misses_ = 0;
  state_.last = detection;
  state_.last_seen = now;
  state_.size = motion_.size();

  const double votes = votes_[detection.label.text] += detection.score;
  if (votes > votes_[state_.label.text]) state_.label = detection.label;

  const Point centre = motion_.centre();
  const double moved = std::sqrt(square(centre.x - still_at_.x) + square(centre.y - still_at_.y));
  if (moved > kStillRadius * state_.size) {
    still_at_ = centre;
    still_since_ = now;
    longest_gap_ = 0;
    has_moved_ = true;
  }
}

void Track::inherit_still_time(const Track& earlier) {
  still_since_ = earlier.still_since_;
  longest_gap_ = std::max(earlier.longest_gap_, state_.first_seen - earlier.state_.last_seen);
}

bool Track::is_still() const { return !has_moved_ || still_seconds() >= kStillSeconds; }

bool Track::is_overdue(double now, double seconds) const {
  // With only the time limit, one missed detection would end every track of a slow camera.
  return misses_ >= 2 && now - state_.last_seen > seconds;
}

bool Track::is_lost(double now, const TrackLimits& limits) const {
  if (!is_confirmed()) return is_overdue(now, kUnconfirmedSeconds);
  const double extended = std::max(kStillTimeShare * still_seconds(), kGapFactor * longest_gap_);
  return is_overdue(now, std::max(limits.lost_after, std::min(extended, limits.still_lost_after)));
}

Prediction Track::predict(double now) const { return motion_.predict(now - state_.last_seen); }

Box Track::predicted_box(double now) const {
  const bool is_parked = still_seconds() >= kStillSeconds;
  return motion_.predict(is_parked ? 0 : std::max(0.0, now - state_.last_seen)).mean.box();
}

}  // namespace falconet::analytics
