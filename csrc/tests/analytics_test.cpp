// Properties of the assignment, the motion model, the geometry, and whole random scenes.
//
// It prints a digest of the scenes' track IDs and events, which must be the same on every
// processor.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "dice.hpp"
#include "falconet/analytics/assignment.hpp"
#include "falconet/analytics/line.hpp"
#include "falconet/analytics/tracker.hpp"
#include "falconet/analytics/zone.hpp"

namespace falconet::test {
namespace {

using namespace analytics;

constexpr double kAspect = 2;
constexpr double kPi = 3.14159265358979323846;

using Columns = std::vector<std::optional<std::size_t>>;

// Minus infinity if a column is given twice, or to a row that does not have it as a pairing.
double total(const std::vector<Pairings>& rows, const Columns& columns) {
  double sum = 0;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    if (!columns[row]) continue;
    const auto is_given = [&](const Pairing& each) { return each.column == columns[row]; };
    const auto given = std::find_if(rows[row].begin(), rows[row].end(), is_given);
    if (given == rows[row].end() || std::count(columns.begin(), columns.end(), columns[row]) > 1) {
      return -std::numeric_limits<double>::infinity();
    }
    sum += given->gain;
  }
  return sum;
}

// By dynamic programming over the sets of columns that the rows so far may use.
double best_total(const std::vector<Pairings>& rows, std::size_t column_count) {
  std::vector<double> best(std::size_t{1} << column_count);
  for (const Pairings& row : rows) {
    for (std::size_t set = best.size() - 1; set > 0; --set) {
      for (const auto& [column, gain] : row) {
        const std::size_t bit = std::size_t{1} << column;
        if ((set & bit) != 0) best[set] = std::max(best[set], best[set - bit] + gain);
      }
    }
  }
  return best.back();
}

bool assignment_has_the_best_total(int seed) {
  Dice dice(seed);
  std::vector<Pairings> rows(dice.between(0, 10));
  const std::size_t column_count = dice.between(0, 8);
  const int range = dice.pick({1, 3, 1000});  // A small range gives many ties.
  const double noise = dice.pick({0.0, 1e-13, 1.0});
  const double density = dice.pick({0.2, 0.5, 1.0});
  for (Pairings& row : rows) {
    for (std::size_t column = 0; column < column_count; ++column) {
      double gain = dice.between(1, range);
      gain += dice.real(0, noise);
      if (dice.real(0, 1) <= density) row.push_back({column, gain});
    }
  }
  return std::abs(total(rows, assign(rows, column_count)) - best_total(rows, column_count)) < 1e-9;
}

// The gain rank * column is a hard case, and its best assignment is known: the same order.
bool large_assignment_is_the_known_one(int seed) {
  Dice dice(seed);
  const int size = dice.between(20, 80);
  std::vector<std::size_t> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  for (std::size_t& rank : ranks) std::swap(rank, ranks[dice.between(0, size - 1)]);
  std::vector<Pairings> rows;
  for (const std::size_t rank : ranks) {
    Pairings& row = rows.emplace_back();
    for (std::size_t column = 0; column < ranks.size(); ++column) {
      row.push_back({column, static_cast<double>(1 + rank * column)});
    }
  }
  return assign(rows, size) == Columns(ranks.begin(), ranks.end());
}

bool equal_rows_are_served_in_order(int /*seed*/) {
  const Pairings row{{0, 1}, {1, 1}};
  return assign({row, row, row}, 2) == Columns{0, 1, std::nullopt};
}

Box box_at(const Point& centre, double width, double height) {
  return {centre.x - width / 2, centre.y - height / 2, centre.x + width / 2, centre.y + height / 2};
}

bool search_radius_is_where_the_cost_reaches_its_limit(int seed) {
  Dice dice(seed);
  MotionModel model(box_at({1, 0.5}, 0.1, 0.2));
  for (int count = dice.between(0, 5); count > 0; --count) {
    const Box box = box_at({dice.real(0.9, 1.1), 0.5}, dice.real(0.05, 0.2), 0.2);
    model.correct(box, dice.pick({0.0, 0.04, 1.0, 100.0}));
  }
  const Prediction expected = model.predict(dice.pick({0.0, 0.04, 1.0, 100.0}));
  const double limit = dice.pick({-2.0, 1.0});
  const double radius = expected.search_radius(limit);
  Measurement seen = expected.mean;
  seen.centre.x += radius;
  const double cost = expected.cost(seen);
  seen.log_width += dice.real(-1, 1);
  return cost > limit && (radius == 0 || cost < limit + 1e-5) && expected.cost(seen) >= cost;
}

bool steady_motion_is_predicted(int seed) {
  Dice dice(seed);
  const Point speed{dice.real(-0.2, 0.2), dice.real(-0.2, 0.2)};
  const auto box_after = [&](double t) { return box_at({speed.x * t, speed.y * t}, 0.1, 0.2); };
  const double step = dice.pick({0.04, 0.2, 1.0});
  MotionModel model(box_after(0));
  for (int count = 1; count <= 50; ++count) model.correct(box_after(count * step), step);
  return iou(model.predict(1).mean.box(), box_after(50 * step + 1)) > 0.98;
}

// Against the winding angle, and the nearest of many points on the outline.
bool polygon_agrees_with_sampling(int seed) {
  constexpr int kSamples = 500;
  Dice dice(seed);
  const int count = dice.between(3, 12);
  std::vector<Point> corners;
  for (int corner = 0; corner < count; ++corner) {
    const double angle = 2 * kPi * corner / count;
    const double radius = dice.real(0.05, 0.5);
    corners.push_back({0.5 + radius * std::cos(angle), 0.5 + radius * std::sin(angle)});
  }
  const Point point{dice.real(0, kAspect), dice.one_in(2) ? corners[1].y : dice.real(0, 1)};
  double winding = 0;
  double nearest = std::numeric_limits<double>::infinity();
  for (int corner = 0; corner < count; ++corner) {
    const Point& next = corners[(corner + 1) % count];
    const Point a{corners[corner].x * kAspect - point.x, corners[corner].y - point.y};
    const Point b{next.x * kAspect - point.x, next.y - point.y};
    winding += std::atan2(a.x * b.y - a.y * b.x, a.x * b.x + a.y * b.y);
    for (int sample = 0; sample < kSamples; ++sample) {
      const double share = static_cast<double>(sample) / kSamples;
      nearest = std::min(nearest, std::hypot(a.x + share * (b.x - a.x), a.y + share * (b.y - a.y)));
    }
  }
  const bool is_inside = std::abs(winding) > kPi;
  const Polygon polygon(corners);
  const double error = polygon.distance_outside(point, kAspect) - (is_inside ? 0 : nearest);
  return polygon.contains(point, kAspect) == is_inside && std::abs(error) < kAspect / kSamples;
}

// Whole pixels, so that equal boxes and anchors on an edge are common.
class Crowd {
 public:
  explicit Crowd(Dice& dice) : dice_(dice), places_(dice.pick({1, 5, 30})) {
    for (Point& place : places_) place = {10 * whole(30, 70), 10 * whole(10, 50)};
  }

  std::vector<DetectedBox> next() {
    std::vector<DetectedBox> found;
    for (Point& place : places_) {
      place.x += 5 * whole(-3, 3);
      place.y += 5 * whole(-1, 1);
      for (int copies = dice_.pick({0, 1, 1, 1, 1, 2}); copies > 0; --copies) {
        found.push_back(detection({place.x - 20, place.y - 100, place.x + 20, place.y}));
      }
    }
    // Boxes without area, the wrong way round, or far outside the frame.
    flooding_ = dice_.one_in(400) ? 3 : std::max(0, flooding_ - 1);
    for (int count = flooding_ > 0 ? 300 : dice_.between(0, 1); count > 0; --count) {
      const Point corner{whole(0, 1000), whole(0, 500)};
      const double side = dice_.one_in(50) ? dice_.pick({-9e8, 9e8}) : 0;
      found.push_back(detection({corner.x, corner.y, corner.x + side, corner.y + side}));
    }
    return found;
  }

 private:
  double whole(int low, int high) { return dice_.between(low, high); }

  DetectedBox detection(const Box& pixels) {
    const std::string label = dice_.one_in(10) ? "truck" : "car";
    const double score = dice_.pick({-1.0, 0.0, 0.5, 0.9, 0.9, 0.9});
    return {{label, label}, score, in_frame_heights(pixels, 500, 1), {}};
  }

  Dice& dice_;
  std::vector<Point> places_;
  int flooding_ = 0;
};

struct Totals {
  std::uint64_t digest = 0;
  std::map<ZoneEvent::Type, int> zone_events;
  int crossings = 0;
  std::size_t most_tracks = 0;

  void add(std::int64_t value) {
    digest = digest * 1099511628211U + static_cast<std::uint64_t>(value);
  }
};

Totals& totals() {
  static Totals totals;
  return totals;
}

// A tracker, a zone and a line, with what must hold after each of their steps.
class CheckedScene {
 public:
  explicit CheckedScene(double wait)
      : zone_({{},
               Polygon({{0.4, 0.2}, {0.6, 0.4}, {0.6, 1}, {0.4, 1}}),
               Anchor::kBottom,
               wait,
               wait,
               1}),
        line_({{}, {0.5, 0.9}, {0.5, 0.1}, Anchor::kCentre, wait}) {}

  bool show(const std::vector<DetectedBox>& found, double interval) {
    now_ += interval;
    const auto next_id = [&] { return *alive_.insert(++last_id_).first; };
    const Tracker::Update update = tracker_.update(found, now_, next_id);
    std::set<std::int64_t> ids;
    for (const auto& id : update.ids) {
      totals().add(id.value_or(0));
      if (id && (alive_.count(*id) == 0 || !ids.insert(*id).second)) return false;
    }
    const std::size_t tracks = tracker_.tracks().size();
    totals().most_tracks = std::max(totals().most_tracks, tracks);
    const TrackedResult result{"m", kAspect, now_, interval, 0, tracker_.detected()};
    return tracks <= kMaxTracks && result.tracks.size() <= kMaxDetections && end(update.ended) &&
           update_zone(result) && update_line(result);
  }

  bool close() { return end(tracker_.clear()) && alive_.empty() && zone_.visits().empty(); }

 private:
  bool end(const std::vector<TrackState>& tracks) {
    return std::all_of(tracks.begin(), tracks.end(), [&](const TrackState& track) {
      totals().add(line_.track_ended(track, "m").has_value() ? 1 : 0);
      const bool was_inside = inside_.erase(track.key) == 1;
      const bool was_alive = !track.id || alive_.erase(*track.id) == 1;
      return was_alive && zone_.leave(track.key).has_value() == was_inside;
    });
  }

  bool update_zone(const TrackedResult& result) {
    for (const auto& [type, track, duration] : zone_.update(result)) {
      const bool was_inside = inside_.count(track.key) == 1;
      if (!track.id || duration < 0 || was_inside == (type == ZoneEvent::Type::kEntered))
        return false;
      inside_.insert(track.key);
      if (type == ZoneEvent::Type::kLeft) inside_.erase(track.key);
      ++totals().zone_events[type];
      totals().add(*track.id);
      totals().add(std::llround(duration * 1000));
    }
    return inside_.size() == zone_.visits().size();
  }

  bool update_line(const TrackedResult& result) {
    const std::vector<LineCrossing> crossings = line_.update(result);
    return std::all_of(crossings.begin(), crossings.end(), [](const LineCrossing& crossing) {
      ++totals().crossings;
      totals().add(crossing.track.id.value_or(0));
      const double x = anchor_of(crossing.track.last.box, Anchor::kCentre, kAspect).x;
      return crossing.track.id && crossing.is_inwards == (x > kAspect / 2);
    });
  }

  Tracker tracker_{{2, 60}};
  Zone zone_;
  Line line_;
  double now_ = 0;
  std::int64_t last_id_ = 0;
  std::set<std::int64_t> alive_;
  std::set<TrackKey> inside_;
};

bool scene_is_consistent(int seed) {
  Dice dice(seed);
  Crowd crowd(dice);
  CheckedScene scene(dice.pick({0.0, 0.3}));
  const double interval = dice.pick({0.04, 0.2, 1.0});
  for (int frame = 0; frame < 60; ++frame) {
    const double elapsed = dice.one_in(20) ? dice.pick({0.0, 5.0, 1e6}) : interval;
    if (!scene.show(crowd.next(), elapsed)) return false;
  }
  return scene.close();
}

template <class Call>
bool refuses(const Call& call) {
  try {
    call();
  } catch (const std::invalid_argument&) {
    return true;
  }
  return false;
}

bool bad_arguments_are_refused(int /*seed*/) {
  const double nan = std::nan("");
  Tracker tracker({2, 60});
  const auto refuses_box = [&](const Box& box, double score, double now) {
    return refuses([&] { tracker.update({{{}, score, box, {}}}, now, [] { return 1; }); });
  };
  return refuses_box({0, 0, 0, 1}, 1, 0) && refuses_box({1, 1, 0, 0}, 1, 0) &&
         refuses_box({0, 1, 1, 0}, 1, 0) && refuses_box({0, 0, nan, 1}, 1, 0) &&
         refuses_box({0, 0, 1, 1}, nan, 0) && refuses_box({0, 0, 1, 1}, 1, nan) &&
         tracker.tracks().empty() && refuses([&] { assign({{Pairing{0, nan}}}, 1); }) &&
         refuses([] { assign({{Pairing{2, 1}}}, 2); }) &&
         refuses([] { return Polygon({{0, 0}, {1, 1}}); }) && refuses([] { return Line({}); });
}

bool scenes_reached_every_case(int /*seed*/) {
  const Totals& seen = totals();
  return seen.zone_events.size() == 3 && seen.crossings > 0 && seen.most_tracks == kMaxTracks;
}

int run() {
  const struct {
    const char* name;
    int seeds;
    bool (*passes)(int);
  } properties[] = {{"assignment", 1500, assignment_has_the_best_total},
                    {"ties", 1, equal_rows_are_served_in_order},
                    {"large assignment", 10, large_assignment_is_the_known_one},
                    {"search radius", 500, search_radius_is_where_the_cost_reaches_its_limit},
                    {"steady motion", 50, steady_motion_is_predicted},
                    {"polygon", 300, polygon_agrees_with_sampling},
                    {"scene", 40, scene_is_consistent},
                    {"coverage of the scenes", 1, scenes_reached_every_case},
                    {"bad arguments", 1, bad_arguments_are_refused}};
  for (const auto& [name, seeds, passes] : properties) {
    if (try_seeds(seeds, passes) != 0) {
      std::cerr << "in the test of: " << name << '\n';
      return 1;
    }
  }
  std::cout << "digest of tracks and events: " << totals().digest << '\n';
  return 0;
}

}  // namespace
}  // namespace falconet::test

int main() { return falconet::test::run(); }
