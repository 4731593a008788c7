// The multi-object tracker: it matches one model's detections to tracks, result by result.
//
// The available libraries are too heavy (docs/accuracy.md has the figures). As in ByteTrack, a
// low-score detection can continue a track, but does not get an ID at once. Unlike in ByteTrack,
// "low" is relative to the model's recent scores, because each model has its own scale and
// threshold.
#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <list>
#include <unordered_map>

#include "falconet/analytics/track.hpp"

namespace falconet::analytics {

constexpr std::size_t kMaxDetections = 256;
constexpr std::size_t kMaxTracks = 512;

class Tracker {
 public:
  using NextId = std::function<std::int64_t()>;

  struct Update {
    std::vector<std::optional<std::int64_t>> ids;  // For each detection.
    std::vector<TrackState> ended;
  };

  explicit Tracker(const TrackLimits& limits) : limits_(limits) {}
  Tracker(const Tracker&) = delete;  // `detected_` points into `tracks_`.
  Tracker& operator=(const Tracker&) = delete;

  void set_limits(const TrackLimits& limits) { limits_ = limits; }

  // Only the best kMaxDetections are tracked. `now` never goes back. Throws std::invalid_argument,
  // and changes nothing, unless all numbers are finite and each box has an area.
  Update update(const std::vector<DetectedBox>& detections, double now, const NextId& next_id);

  // The motion gate saw no change in this time, so each object was there throughout.
  void skip_idle_time(double since, double seconds);

  // Ends every track, and returns them.
  std::vector<TrackState> clear();

  [[nodiscard]] std::list<Track>& tracks() { return tracks_; }
  [[nodiscard]] std::vector<TrackState> states() const;

  // The tracks that the latest result detected, best score first.
  [[nodiscard]] std::vector<TrackState> detected() const;

 private:
  struct Match {
    const DetectedBox* detection = nullptr;
    Track* track = nullptr;
    double relative_score = 0;
  };

  struct TopScore {
    double score = 0;
    double time = 0;
  };

  double relative_score(const DetectedBox& detection, double now);
  void match(std::vector<Match>& matches, double now);
  void start_tracks(std::vector<Match>& matches, double now);
  [[nodiscard]] double confirmation_seconds(const Track& track, double relative_score) const;
  void confirm(Track& track, std::int64_t id);
  std::vector<TrackState> prune(double now);

  TrackLimits limits_;
  std::list<Track> tracks_;
  std::vector<const Track*> detected_;
  std::deque<Track> lost_still_;
  std::unordered_map<std::string, TopScore> top_scores_;  // A recent one for each label.
};

}  // namespace falconet::analytics
