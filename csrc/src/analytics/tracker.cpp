#include "falconet/analytics/tracker.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "../refuse.hpp"
#include "falconet/analytics/assignment.hpp"
#include "falconet/analytics/geometry.hpp"

namespace falconet::analytics {
namespace {

constexpr std::size_t kMaxLostStill = 64;
constexpr double kLostStillSeconds = 600;

constexpr double kMaxMatchCost = 1;  // Above this, a detection is more likely a new object.
constexpr double kMissedCost = 3;    // For a track that the previous result missed: it may be gone.
constexpr double kLabelChangeCost = 2;
// An unconfirmed track's gain, relative to a confirmed track's. Scaling lets a confirmed track win
// a conflict, but prevents no other match.
constexpr double kUnconfirmedWeight = 0.5;

constexpr double kConfirmScore = 0.95;       // A relative score that confirms a track at once.
constexpr double kConfirmScoreAlone = 0.85;  // The same, for a box that overlaps no other track.
constexpr double kWeakSeconds = 1;  // To confirm, for each unit of relative score that it lacks.
constexpr double kCrowdedSeconds = 0.5;  // To confirm a box that overlaps another track.
constexpr double kScoreHalfLife = 60;

constexpr double kSameBoxIou = 0.75;  // At this overlap, a car and a truck are one object.
constexpr double kSamePlaceIou = 0.4;
constexpr double kTouchingIou = 0.1;

// How much better a track explains a box than a new object does, or 0.
class MatchGain {
 public:
  MatchGain(const Track& track, double now, const TrackLimits& limits)
      : track_(track),
        expected_(track.predict(now)),
        missed_cost_(track.misses() > 0 ? kMissedCost : 0),
        radius_(expected_.search_radius(kMaxMatchCost - missed_cost_)),
        is_hidden_(track.is_overdue(now, limits.lost_after)) {}

  [[nodiscard]] double of(const DetectedBox& detection, const Measurement& seen) const {
    const double gain = is_hidden_ ? by_place(detection) : by_motion(detection, seen);
    if (!(gain > 0)) return 0;
    const bool may_have_label =
        track_.had_label(detection.label) || iou(track_.box(), detection.box) >= kSameBoxIou;
    if (!may_have_label) return 0;
    return track_.is_confirmed() ? gain : gain * kUnconfirmedWeight;
  }

 private:
  // A hidden parked car can match only at its old place, not a car that passes by.
  [[nodiscard]] double by_place(const DetectedBox& detection) const {
    const double overlap = iou(track_.box(), detection.box);
    return overlap >= kSamePlaceIou ? overlap : 0;
  }

  [[nodiscard]] double by_motion(const DetectedBox& detection, const Measurement& seen) const {
    // This test spares nearly all pairs the four logarithms of `cost`.
    const Point& centre = expected_.mean.centre;
    if (square(seen.centre.x - centre.x) + square(seen.centre.y - centre.y) > square(radius_)) {
      return 0;
    }
    const double gain = kMaxMatchCost - expected_.cost(seen) - missed_cost_;
    return detection.label.text == track_.state().label.text ? gain : gain - kLabelChangeCost;
  }

  const Track& track_;
  Prediction expected_;
  double missed_cost_;
  double radius_;
  bool is_hidden_;
};

void check(const std::vector<DetectedBox>& detections, double now) {
  if (!std::isfinite(now)) refuse("now: found ", now, ", expected a finite time");
  for (const DetectedBox& detection : detections) {
    const Box& box = detection.box;
    const bool has_area = box.width() > 0 && std::isnormal(box.width() * box.height());
    if (!has_area || box.height() < 0 || !std::isfinite(detection.score)) {
      refuse("detections: expected finite scores, and boxes with a finite area over 0");
    }
  }
}

// The indices of the best detections, best first. Equal scores keep their order.
std::vector<std::size_t> best_of(const std::vector<DetectedBox>& detections) {
  std::vector<std::size_t> indices(detections.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::sort(indices.begin(), indices.end(), [&](std::size_t a, std::size_t b) {
    return detections[a].score != detections[b].score ? detections[a].score > detections[b].score
                                                      : a < b;
  });
  indices.resize(std::min(indices.size(), kMaxDetections));
  return indices;
}

}  // namespace

Tracker::Update Tracker::update(const std::vector<DetectedBox>& detections, double now,
                                const NextId& next_id) {
  check(detections, now);
  const std::vector<std::size_t> best = best_of(detections);
  std::vector<Match> matches;
  matches.reserve(best.size());
  for (const std::size_t index : best) {
    matches.push_back({&detections[index], nullptr, relative_score(detections[index], now)});
  }
  match(matches, now);
  start_tracks(matches, now);

  Update update;
  update.ids.resize(detections.size());
  detected_.clear();
  for (std::size_t rank = 0; rank < matches.size(); ++rank) {
    Track* track = matches[rank].track;
    if (track == nullptr) continue;
    const double age = now - track->state().first_seen;
    if (!track->is_confirmed() &&
        age >= confirmation_seconds(*track, matches[rank].relative_score)) {
      confirm(*track, next_id());
    }
    update.ids[best[rank]] = track->state().id;
    detected_.push_back(track);
  }
  update.ended = prune(now);
  return update;
}

void Tracker::skip_idle_time(double since, double seconds) {
  for (Track& track : tracks_) {
    if (!track.is_overdue(since, limits_.lost_after)) track.skip_idle_time(seconds);
  }
}

std::vector<TrackState> Tracker::clear() {
  std::vector<TrackState> ended = states();
  detected_.clear();
  tracks_.clear();
  return ended;
}

std::vector<TrackState> Tracker::states() const {
  std::vector<TrackState> states;
  states.reserve(tracks_.size());
  for (const Track& track : tracks_) states.push_back(track.state());
  return states;
}

std::vector<TrackState> Tracker::detected() const {
  std::vector<TrackState> states;
  states.reserve(detected_.size());
  for (const Track* track : detected_) states.push_back(track->state());
  return states;
}

// The score as a fraction of the recent top score of its label.
double Tracker::relative_score(const DetectedBox& detection, double now) {
  TopScore& top = top_scores_.try_emplace(detection.label.text, TopScore{0, now}).first->second;
  const double recent = top.score * std::pow(0.5, (now - top.time) / kScoreHalfLife);
  if (detection.score < recent) return recent > 0 ? detection.score / recent : 0;
  top = {detection.score, now};
  return 1;
}

// Updates each track with its detection, such that the total gain is the highest possible.
void Tracker::match(std::vector<Match>& matches, double now) {
  std::vector<Measurement> seen;
  seen.reserve(matches.size());
  for (const Match& match : matches) seen.push_back(Measurement::of(match.detection->box));

  // A row for each detection and a column for each track.
  std::vector<Pairings> rows(matches.size());
  std::vector<Track*> columns;
  columns.reserve(tracks_.size());
  for (Track& track : tracks_) {
    const MatchGain gain_of_track(track, now, limits_);
    for (std::size_t row = 0; row < rows.size(); ++row) {
      const double gain = gain_of_track.of(*matches[row].detection, seen[row]);
      if (gain > 0) rows[row].push_back({columns.size(), gain});
    }
    columns.push_back(&track);
  }

  const auto assigned = assign(rows, columns.size());
  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (const auto& column = assigned[row]) {
      matches[row].track = std::exchange(columns[*column], nullptr);
      matches[row].track->update(*matches[row].detection, now);
    }
  }
  for (Track* unmatched : columns) {
    if (unmatched != nullptr) unmatched->miss();
  }
}

// For the unmatched detections, except second labels that a detector gives to one box.
void Tracker::start_tracks(std::vector<Match>& matches, double now) {
  for (Match& match : matches) {
    const auto has_same_box = [&](const Match& other) {
      return other.track != nullptr &&
             iou(match.detection->box, other.detection->box) >= kSameBoxIou;
    };
    if (match.track == nullptr && std::none_of(matches.begin(), matches.end(), has_same_box)) {
      match.track = &tracks_.emplace_back(*match.detection, now);
    }
  }
}

// How long a track must last. A low-score box on another track is usually a part of it.
double Tracker::confirmation_seconds(const Track& track, double relative_score) const {
  if (relative_score >= kConfirmScore) return 0;
  const auto touches = [&](const Track& other) {
    return other.is_confirmed() && iou(track.box(), other.box()) > kTouchingIou &&
           other.state().label.text == track.state().label.text;
  };
  if (std::any_of(tracks_.begin(), tracks_.end(), touches)) return kCrowdedSeconds;
  return kWeakSeconds * (kConfirmScoreAlone - relative_score);
}

// A stationary object that is lost and found at one place is kept longer each time.
void Tracker::confirm(Track& track, std::int64_t id) {
  track.confirm(id);
  if (lost_still_.empty()) return;
  const auto overlap = [&](const Track& lost) { return iou(track.box(), lost.box()); };
  const auto earlier =
      std::max_element(lost_still_.begin(), lost_still_.end(),
                       [&](const Track& a, const Track& b) { return overlap(a) < overlap(b); });
  if (overlap(*earlier) >= kSamePlaceIou && earlier->had_label(track.state().label)) {
    track.inherit_still_time(*earlier);
    lost_still_.erase(earlier);
  }
}

// Ends the lost tracks. If there are still too many, it ends those with the most misses.
std::vector<TrackState> Tracker::prune(double now) {
  std::unordered_set<const Track*> ending;
  for (const Track& track : tracks_) {
    if (track.is_lost(now, limits_)) ending.insert(&track);
  }
  const auto has_fewer_misses = [](const Track& a, const Track& b) {
    return a.misses() < b.misses();
  };
  const bool is_full = tracks_.size() - ending.size() > kMaxTracks;
  if (is_full) {
    std::list<const Track*> alive;
    for (const Track& track : tracks_) {
      if (ending.count(&track) == 0) alive.push_back(&track);
    }
    alive.sort([&](const Track* a, const Track* b) { return has_fewer_misses(*a, *b); });
    ending.insert(std::next(alive.begin(), kMaxTracks), alive.end());
  }

  std::vector<TrackState> ended;
  for (const Track& track : tracks_) {
    if (ending.count(&track) == 0) continue;
    ended.push_back(track.state());
    if (track.is_confirmed() && track.is_still()) lost_still_.push_back(track);
  }
  tracks_.remove_if([&](const Track& track) { return ending.count(&track) > 0; });
  if (is_full) tracks_.sort(has_fewer_misses);

  while (
      lost_still_.size() > kMaxLostStill ||
      (!lost_still_.empty() && now - lost_still_.front().state().last_seen > kLostStillSeconds)) {
    lost_still_.pop_front();
  }
  return ended;
}

}  // namespace falconet::analytics
