#include "falconet/analytics/geometry.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "../refuse.hpp"

namespace falconet::analytics {
namespace {

// Boxes are clipped to the frame, so their anchors often lie exactly on a polygon's edge there.
constexpr double kInset = 1e-4;
constexpr double kRounding = 1e-9;
constexpr double kShortestEdge = 1e-8;

Point scaled(const Point& fractions, double aspect) { return {fractions.x * aspect, fractions.y}; }
Point operator-(const Point& a, const Point& b) { return {a.x - b.x, a.y - b.y}; }
double dot(const Point& a, const Point& b) { return a.x * b.x + a.y * b.y; }
double cross(const Point& a, const Point& b) { return a.x * b.y - a.y * b.x; }
double length(const Point& vector) { return std::sqrt(dot(vector, vector)); }

// `offset` is the point, measured from the start of the edge.
double squared_distance(const Point& edge, const Point& offset) {
  const double share = dot(offset, edge) / std::max(dot(edge, edge), square(kShortestEdge));
  const double along = std::clamp(share, 0.0, 1.0);
  return square(offset.x - along * edge.x) + square(offset.y - along * edge.y);
}

}  // namespace

Box in_frame_heights(const Box& pixels, double frame_height, double pixel_aspect) {
  const double across = frame_height / pixel_aspect;
  return {pixels.x1 / across, pixels.y1 / frame_height, std::max(pixels.x2, pixels.x1 + 1) / across,
          std::max(pixels.y2, pixels.y1 + 1) / frame_height};
}

double iou(const Box& a, const Box& b) {
  const double width = std::min(a.x2, b.x2) - std::max(a.x1, b.x1);
  const double height = std::min(a.y2, b.y2) - std::max(a.y1, b.y1);
  if (std::min(width, height) <= 0) return 0;
  const double shared = width * height;
  return shared / (a.width() * a.height() + b.width() * b.height() - shared);
}

double area_of(const Box& box, double aspect) {
  return std::min(1.0, box.width() * box.height() / aspect);
}

Point anchor_of(const Box& box, Anchor anchor, double aspect) {
  const double x = (box.x1 + box.x2) / 2;
  const double y = anchor == Anchor::kBottom ? box.y2 : (box.y1 + box.y2) / 2;
  return {std::min(std::max(x, kInset), aspect - kInset), std::clamp(y, kInset, 1 - kInset)};
}

Polygon::Polygon(std::vector<Point> corners) : corners_(std::move(corners)) {
  if (corners_.size() < 3)
    refuse("polygon: found ", corners_.size(), " corners, expected 3 or more");
  bounds_ = {corners_[0].x, corners_[0].y, corners_[0].x, corners_[0].y};
  for (const auto& [x, y] : corners_) {
    bounds_ = {std::min(bounds_.x1, x - kRounding), std::min(bounds_.y1, y - kRounding),
               std::max(bounds_.x2, x + kRounding), std::max(bounds_.y2, y + kRounding)};
  }
}

bool Polygon::contains(const Point& point, double aspect) const {
  // A car park has hundreds of zones and tracks. The bounding box excludes nearly all pairs.
  return bounds_.y1 <= point.y && point.y <= bounds_.y2 && bounds_.x1 * aspect <= point.x &&
         point.x <= bounds_.x2 * aspect && distance_outside(point, aspect) == 0;
}

double Polygon::distance_outside(const Point& point, double aspect) const {
  // The point is inside if an odd number of edges are level with it and on its right.
  bool is_inside = false;
  Point start = scaled(corners_.back(), aspect);
  for (const Point& corner : corners_) {
    const Point end = scaled(corner, aspect);
    const bool is_level = (start.y <= point.y) != (end.y <= point.y);
    if (is_level && cross(end - start, point - start) * (end.y - start.y) > 0) {
      is_inside = !is_inside;
    }
    start = end;
  }
  if (is_inside) return 0;

  double nearest = std::numeric_limits<double>::infinity();
  for (const Point& corner : corners_) {
    const Point end = scaled(corner, aspect);
    nearest = std::min(nearest, squared_distance(end - start, point - start));
    start = end;
  }
  return std::sqrt(nearest);
}

LineAxes::LineAxes(const Point& start, const Point& end, double aspect)
    : start_(scaled(start, aspect)) {
  const Point line = scaled(end, aspect) - start_;
  length_ = length(line);
  direction_ = {line.x / length_, line.y / length_};
}

LinePosition LineAxes::position_of(const Point& point) const {
  const Point offset = point - start_;
  return {dot(direction_, offset) / length_, cross(direction_, offset)};
}

}  // namespace falconet::analytics
