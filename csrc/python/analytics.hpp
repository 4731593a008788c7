// The bindings of falconet/analytics/. They keep the GIL, because tracks hold Python objects.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <tuple>

#include "arguments.hpp"
#include "falconet/analytics/line.hpp"
#include "falconet/analytics/tracker.hpp"
#include "falconet/analytics/zone.hpp"

namespace falconet::analytics {

constexpr double kMaxNumber = 1e9;  // For a score or a coordinate.

using Points = std::vector<std::array<double, 2>>;

inline py::tuple edges_of(const Box& box) { return py::make_tuple(box.x1, box.y1, box.x2, box.y2); }

inline Polygon as_polygon(const Points& points) {
  std::vector<Point> corners;
  for (const auto& [x, y] : points) corners.push_back({x, y});
  return Polygon(std::move(corners));
}

inline Anchor as_anchor(const py::handle& name) {
  return choose<Anchor>("anchor", name, {{"bottom", Anchor::kBottom}, {"centre", Anchor::kCentre}});
}

// A plugin's label may be invalid Unicode. It passes through unchanged, and the JSON encoder
// replaces what is wrong.
constexpr const char* kKeepSurrogates = "surrogatepass";

inline std::string as_bytes(const py::handle& text) {
  return py::bytes(text.attr("encode")("utf-8", kKeepSurrogates));
}

inline py::str text_of(const Label& label) {
  PyObject* text = PyUnicode_DecodeUTF8(
      label.text.data(), static_cast<py::ssize_t>(label.text.size()), kKeepSurrogates);
  if (text == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(text);
}

inline Label as_label(const py::handle& label) {
  if (!py::isinstance<py::str>(label)) fail("label: found {!r:.80}, expected text", label);
  return {as_bytes(label), as_bytes(label.attr("casefold")())};
}

inline double as_bounded(const py::handle& value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  if (!(std::abs(number) < kMaxNumber)) fail("found {}, expected less than {}", value, kMaxNumber);
  return number;
}

// The next four read the sections of a camera's config.

inline Filter as_filter(const py::handle& config) {
  Filter filter;
  if (const py::object models = config.attr("models"); !models.is_none()) {
    for (const py::handle& model : models) filter.models.insert(py::str(model));
  }
  if (const py::object labels = config.attr("labels"); !labels.is_none()) {
    for (const py::handle& label : labels) filter.folded_labels.insert(as_label(label).folded);
  }
  filter.min_score = config.attr("min_score").cast<double>();
  filter.min_area = config.attr("min_area").cast<double>();
  filter.max_area = config.attr("max_area").cast<double>();
  return filter;
}

inline DetectionFilter make_filter(const py::iterable& filters, const py::iterable& masks) {
  DetectionFilter made;
  for (const py::handle& filter : filters) made.filters.push_back(as_filter(filter));
  for (const py::handle& mask : masks) {
    made.masks.push_back({as_filter(mask), as_polygon(mask.attr("points").cast<Points>()),
                          as_anchor(mask.attr("anchor"))});
  }
  return made;
}

inline ZoneOptions zone_options(const py::object& config) {
  return {as_filter(config),
          as_polygon(config.attr("points").cast<Points>()),
          as_anchor(config.attr("anchor")),
          config.attr("enter_after").cast<double>(),
          config.attr("leave_after").cast<double>(),
          config.attr("dwell_after").cast<double>()};
}

inline LineOptions line_options(const py::object& config) {
  const auto [start, end] = config.attr("points").cast<std::array<std::array<double, 2>, 2>>();
  return {as_filter(config),
          {start[0], start[1]},
          {end[0], end[1]},
          as_anchor(config.attr("anchor")),
          config.attr("cross_after").cast<double>()};
}

// A result's detections, as Python's objects and as C++'s. The `source` of each box is a tuple of
// its score and pixels, so that events have the detector's own numbers.
struct DetectedBoxes {
  py::list detections;
  std::vector<DetectedBox> boxes;
};

inline DetectedBoxes read_boxes(const py::iterable& detections, double frame_height,
                                double pixel_aspect) {
  const py::str label_key("label");
  const py::str score_key("score");
  const py::str box_key("box");
  DetectedBoxes read;
  read.boxes.reserve(py::len_hint(detections));
  py::object label_object;
  Label label;
  for (const py::handle& detection : detections) {
    // Folding the case is slow, and most detections have the same label as the one before.
    if (py::object given = detection[label_key]; !given.is(label_object)) {
      label = as_label(given);
      label_object = std::move(given);
    }
    const py::object score = detection[score_key];
    const py::object box = detection[box_key];
    if (py::len(box) != 4) fail("box: found {!r:.80}, expected four numbers", box);
    const py::tuple edges(box);
    const Box pixels{as_bounded(edges[0]), as_bounded(edges[1]), as_bounded(edges[2]),
                     as_bounded(edges[3])};
    read.detections.append(detection);
    read.boxes.push_back({label, as_bounded(score),
                          in_frame_heights(pixels, frame_height, pixel_aspect),
                          py::tuple(py::make_tuple(score, edges))});
  }
  return read;
}

inline DetectedBoxes apply_filter(const DetectionFilter& filter, const DetectedBoxes& all,
                                  const std::string& model, double aspect) {
  DetectedBoxes kept;
  kept.boxes.reserve(all.boxes.size());
  for (std::size_t index = 0; index < all.boxes.size(); ++index) {
    if (!filter.keeps(all.boxes[index], model, aspect)) continue;
    kept.detections.append(all.detections[index]);
    kept.boxes.push_back(all.boxes[index]);
  }
  return kept;
}

inline py::tuple update_tracker(Tracker& tracker, const DetectedBoxes& read, double now,
                                const py::object& ids) {
  const auto next_id = [&] { return ids.attr("__next__")().cast<std::int64_t>(); };
  Tracker::Update update = tracker.update(read.boxes, now, next_id);
  return py::make_tuple(update.ids, std::move(update.ended));
}

inline void set_answers(Tracker& tracker, const py::dict& answers_by_id) {
  for (Track& track : tracker.tracks()) {
    if (const auto& id = track.state().id) {
      const py::int_ key(*id);
      if (answers_by_id.contains(key)) track.set_answers(py::object(answers_by_id[key]));
    }
  }
}

inline void set_still_since(Tracker& tracker, const std::map<TrackKey, double>& by_key) {
  for (Track& track : tracker.tracks()) {
    const auto found = by_key.find(track.state().key);
    if (found != by_key.end()) track.set_still_since(found->second);
  }
}

inline py::list predict(Tracker& tracker, double now) {
  py::list rows;
  for (const Track& track : tracker.tracks()) {
    rows.append(py::make_tuple(edges_of(track.predicted_box(now)), track.is_still(),
                               track.state().last_seen, track.state().id));
  }
  return rows;
}

inline py::tuple fields_of(const TrackState& track, const std::string& model, double aspect) {
  const auto& source = std::any_cast<const py::tuple&>(track.last.source);
  const auto* answers = std::any_cast<py::object>(&track.answers);
  return py::make_tuple(track.id, model, text_of(track.label), source[0], source[1],
                        track.first_seen, track.last_seen, track.key, edges_of(track.last.box),
                        track.size, aspect, answers != nullptr ? *answers : py::none());
}

inline py::list update_zone(Zone& zone, const TrackedResult& result) {
  constexpr std::array kTypes{"entered", "dwelling", "left"};
  py::list events;
  for (ZoneEvent& event : zone.update(result)) {
    events.append(py::make_tuple(kTypes.at(static_cast<std::size_t>(event.type)),
                                 std::move(event.track), event.duration));
  }
  return events;
}

inline py::dict visits_of(const Zone& zone) {
  py::dict visits;
  for (const auto& [key, visit] : zone.visits()) {
    visits[py::int_(key)] = py::make_tuple(fields_of(visit.track, visit.model, visit.aspect),
                                           visit.since, visit.last_inside);
  }
  return visits;
}

inline void define_tracking(py::module_& module) {
  module.attr("MAX_DETECTIONS") = kMaxDetections;
  module.attr("MAX_TRACKS") = kMaxTracks;

  py::class_<DetectedBoxes>(module, "DetectedBoxes")
      .def(py::init(&read_boxes))
      .def_readonly("detections", &DetectedBoxes::detections);

  py::class_<DetectionFilter>(module, "DetectionFilter")
      .def(py::init(&make_filter))
      .def("apply", &apply_filter);

  py::class_<TrackState>(module, "TrackState")
      .def_readonly("key", &TrackState::key)
      .def("fields", &fields_of);

  py::class_<TrackedResult>(module, "TrackedResult")
      .def(py::init([](const Tracker& tracker, const std::string& model, double aspect, double now,
                       double interval, double idle_seconds) {
        return TrackedResult{model, aspect, now, interval, idle_seconds, tracker.detected()};
      }))
      .def("fields", [](const TrackedResult& result) {
        py::list rows;
        for (const TrackState& track : result.tracks) {
          rows.append(fields_of(track, result.model, result.aspect));
        }
        return rows;
      });

  py::class_<Tracker>(module, "Tracker")
      .def(py::init([](double lost_after, double still_lost_after) {
        return std::make_unique<Tracker>(TrackLimits{lost_after, still_lost_after});
      }))
      .def("set_limits",
           [](Tracker& tracker, double lost_after, double still_lost_after) {
             tracker.set_limits({lost_after, still_lost_after});
           })
      .def("update", &update_tracker)
      .def("set_answers", &set_answers)
      .def("set_still_since", &set_still_since)
      .def("skip_idle_time", &Tracker::skip_idle_time)
      .def("clear", &Tracker::clear)
      .def("states", &Tracker::states)
      .def("predict", &predict);
}

inline void define_rules(py::module_& module) {
  py::class_<Zone>(module, "Zone")
      .def(py::init([](const py::object& config) { return Zone(zone_options(config)); }))
      .def("configure",
           [](Zone& zone, const py::object& config) { zone.configure(zone_options(config)); })
      .def("resume", &Zone::resume)
      .def("update", &update_zone)
      .def("leave", &Zone::leave)
      .def("visits", &visits_of);

  py::class_<LineCrossing>(module, "LineCrossing")
      .def_readonly("track", &LineCrossing::track)
      .def_readonly("is_inwards", &LineCrossing::is_inwards);

  py::class_<Line>(module, "Line")
      .def(py::init([](const py::object& config) { return Line(line_options(config)); }))
      .def("configure",
           [](Line& line, const py::object& config) { line.configure(line_options(config)); })
      .def("update", &Line::update)
      .def("track_ended", &Line::track_ended);

  module.def(
      "anchor_of", [](const std::array<double, 4>& box, const py::str& anchor, double aspect) {
        const Point point = anchor_of({box[0], box[1], box[2], box[3]}, as_anchor(anchor), aspect);
        return py::make_tuple(point.x, point.y);
      });
  module.def("iou", [](const std::array<double, 4>& a, const std::array<double, 4>& b) {
    return iou({a[0], a[1], a[2], a[3]}, {b[0], b[1], b[2], b[3]});
  });
  module.def("distance_outside", [](const Points& polygon, double x, double y, double aspect) {
    return as_polygon(polygon).distance_outside({x, y}, aspect);
  });
}

}  // namespace falconet::analytics
