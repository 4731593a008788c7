// Where boxes are in relation to each other, to a polygon and to a line.
//
// Lengths are in frame heights, so that a change of resolution moves nothing. `aspect` is the
// frame's true width divided by its height. The points of shapes are in fractions of the frame.
#pragma once

#include <vector>

#include "falconet/placement.hpp"

namespace falconet::analytics {

enum class Anchor { kBottom, kCentre };

inline double square(double value) { return value * value; }

// From pixels. The result covers at least 1x1 pixels, because a clipped box may have no area.
Box in_frame_heights(const Box& pixels, double frame_height, double pixel_aspect);

// The intersection over union.
double iou(const Box& a, const Box& b);

// As a fraction of the frame.
double area_of(const Box& box, double aspect);

// The point of a box that shapes test. It is always inside the frame.
Point anchor_of(const Box& box, Anchor anchor, double aspect);

class Polygon {
 public:
  // Throws std::invalid_argument for fewer than three corners.
  explicit Polygon(std::vector<Point> corners);

  // A point on an edge is inside, unless rounding puts it outside.
  [[nodiscard]] bool contains(const Point& point, double aspect) const;

  // 0 for a point that it contains.
  [[nodiscard]] double distance_outside(const Point& point, double aspect) const;

 private:
  std::vector<Point> corners_;
  Box bounds_;
};

struct LinePosition {
  double along = 0;  // From 0 to 1 between the line's ends.
  double right = 0;  // The distance to its right, as seen from its start towards its end.
};

// Measures positions in relation to a line.
class LineAxes {
 public:
  LineAxes(const Point& start, const Point& end, double aspect);

  [[nodiscard]] LinePosition position_of(const Point& point) const;

 private:
  Point start_;
  double length_;
  Point direction_;
};

}  // namespace falconet::analytics
