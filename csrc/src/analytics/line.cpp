#include "falconet/analytics/line.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "../refuse.hpp"

namespace falconet::analytics {
namespace {

constexpr double kSureMargins = 3;  // Jitter never goes this far, so one detection there is enough.

bool is_same(const Point& a, const Point& b) { return a.x == b.x && a.y == b.y; }

}  // namespace

Line::Line(LineOptions options) { configure(std::move(options)); }

void Line::configure(LineOptions options) {
  if (is_same(options.start, options.end)) {
    refuse("line: found the same point twice, expected two different ends");
  }
  if (!is_same(options.start, options_.start) || !is_same(options.end, options_.end) ||
      options.anchor != options_.anchor) {
    trajectories_.clear();
  }
  options_ = std::move(options);
}

std::vector<LineCrossing> Line::update(const TrackedResult& result) {
  const LineAxes axes(options_.start, options_.end, result.aspect);
  const auto right_of = [&](double x, double y) { return axes.position_of({x, y}).right; };
  const auto corners = {right_of(0, 0), right_of(0, 1), right_of(result.aspect, 0),
                        right_of(result.aspect, 1)};

  std::vector<LineCrossing> crossings;
  for (const TrackState& track : result.tracks) {
    const Point anchor = anchor_of(track.last.box, options_.anchor, result.aspect);
    const LinePosition position = axes.position_of(anchor);
    const auto [entry, is_new] = trajectories_.try_emplace(track.key);
    Trajectory& path = entry->second;
    if (is_new) path.position = position;
    path.move(position);
    path.matched_filter = path.matched_filter || options_.filter.matches(track, result);
    // Beside a line near the frame's border there may be no room for the whole margin.
    const double room = position.right > 0 ? std::max(corners) : -std::min(corners);
    if (!changes_side(path, track, std::min(margin(track), room / 2), result)) continue;
    if (auto crossing = crossing_of(path, track, result.model)) {
      crossings.push_back(std::move(*crossing));
    }
  }
  return crossings;
}

std::optional<LineCrossing> Line::track_ended(const TrackState& track, const std::string& model) {
  const auto path = trajectories_.extract(track.key);
  if (!path || !path.mapped().crossing || !track.id) return {};
  return crossing_of(path.mapped(), track, model);
}

void Line::Trajectory::move(const LinePosition& next) {
  if ((next.right > 0) != (position.right > 0)) {
    const double share = position.right / (position.right - next.right);
    const double along = position.along + share * (next.along - position.along);
    went_between = 0 <= along && along <= 1;
    crossing.reset();
  }
  position = next;
}

bool Line::changes_side(Trajectory& path, const TrackState& track, double clearance,
                        const TrackedResult& result) const {
  const Side side = path.position.right > 0 ? Side::kRight : Side::kLeft;
  const double distance = std::abs(path.position.right);
  if (side == path.side || distance <= clearance) {
    path.crossing.reset();
    return false;
  }
  if (path.side == Side::kUnknown) {
    path.side = side;
    return false;
  }
  if (!path.crossing) path.crossing = Debouncer{result.now};
  const bool is_sure = distance > kSureMargins * margin(track);
  if (!path.crossing->add(result, options_.cross_after, is_sure) || !track.id) return false;
  path.side = side;
  path.crossing.reset();
  return true;
}

std::optional<LineCrossing> Line::crossing_of(const Trajectory& path, const TrackState& track,
                                              const std::string& model) const {
  const bool matches = path.matched_filter && options_.filter.covers(model, track.label);
  if (!path.went_between || !matches) return {};
  return LineCrossing{track, path.position.right > 0};
}

}  // namespace falconet::analytics
