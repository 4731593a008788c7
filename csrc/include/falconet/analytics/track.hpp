// A track: one object, followed through one model's results.
#pragma once

#include <any>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "falconet/analytics/motion_model.hpp"

namespace falconet::analytics {

struct Label {
  std::string text;
  std::string folded;  // Without letter case, as filters compare it.
};

struct DetectedBox {
  Label label;
  double score = 0;
  Box box;          // In frame heights.
  std::any source;  // The caller's own data. It is only copied.
};

// Identifies a track, also before it has an ID. It is unique in the process.
using TrackKey = std::int64_t;

// What rules can know about a track.
struct TrackState {
  TrackKey key = 0;
  std::optional<std::int64_t> id;  // Empty until the track is confirmed.
  Label label;                     // The one with the highest total score so far.
  DetectedBox last;
  double first_seen = 0;
  double last_seen = 0;
  double size = 0;   // The square root of the smoothed box's area.
  std::any answers;  // The caller's own data. It is only copied.
};

// One result of one model, as rules get it.
struct TrackedResult {
  std::string model;
  double aspect = 1;
  double now = 0;
  double interval = 0;      // Seconds since the model's previous result, without `idle_seconds`.
  double idle_seconds = 0;  // Seconds since then that the motion gate skipped.
  std::vector<TrackState> tracks;
};

// In seconds without a detection.
struct TrackLimits {
  double lost_after = 0;
  double still_lost_after = 0;
};

class Track {
 public:
  Track(const DetectedBox& detection, double now);

  void update(const DetectedBox& detection, double now);
  void miss() { ++misses_; }
  void confirm(std::int64_t id) { state_.id = id; }
  void set_answers(std::any answers) { state_.answers = std::move(answers); }
  void skip_idle_time(double seconds) { state_.last_seen += seconds; }
  void set_still_since(double time) { still_since_ = time; }
  void inherit_still_time(const Track& earlier);

  [[nodiscard]] const TrackState& state() const { return state_; }
  [[nodiscard]] const Box& box() const { return state_.last.box; }
  [[nodiscard]] std::int64_t misses() const { return misses_; }
  [[nodiscard]] bool is_confirmed() const { return state_.id.has_value(); }
  [[nodiscard]] bool had_label(const Label& label) const { return votes_.count(label.text) > 0; }
  [[nodiscard]] bool is_still() const;
  [[nodiscard]] bool is_overdue(double now, double seconds) const;
  [[nodiscard]] bool is_lost(double now, const TrackLimits& limits) const;
  [[nodiscard]] Prediction predict(double now) const;

  // Unlike `predict`, it leaves a stationary object in its place: its velocity is only noise.
  [[nodiscard]] Box predicted_box(double now) const;

 private:
  [[nodiscard]] double still_seconds() const { return state_.last_seen - still_since_; }

  TrackState state_;
  MotionModel motion_;
  std::map<std::string, double> votes_;
  std::int64_t misses_ = 0;
  Point still_at_;
  double still_since_;
  double longest_gap_ = 0;
  bool has_moved_ = false;
};

}  // namespace falconet::analytics
