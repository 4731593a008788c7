// Which part of a frame lands on which part of a model's input.
#pragma once

#include <array>
#include <optional>

namespace falconet {

// Coordinates name pixel edges: the whole of a 4x3 picture is {0, 0, 4, 3}.
struct Box {
  double x1 = 0;
  double y1 = 0;
  double x2 = 0;
  double y2 = 0;

  [[nodiscard]] double width() const { return x2 - x1; }
  [[nodiscard]] double height() const { return y2 - y1; }
};

struct Point {
  double x = 0;
  double y = 0;
};

// Where the top-left, top-right, bottom-right and bottom-left corners of a crop lie in the frame.
using Quad = std::array<Point, 4>;

// The rows of a 3x3 matrix that multiplies (x, y, 1).
struct Perspective {
  std::array<double, 3> x;
  std::array<double, 3> y;
  std::array<double, 3> divisor;
};

struct Placement {
  Box source;  // In upright frame pixels, or with `perspective` in those of the straightened crop.
  int left = 0;  // Where `source` lands in the output; the rest is padding.
  int top = 0;
  int width = 0;
  int height = 0;
  int frame_width = 0;
  int frame_height = 0;
  std::optional<Perspective> perspective;  // From a straightened quadrilateral to the frame.

  // From output pixels to upright frame pixels, not clipped.
  [[nodiscard]] Point point_to_source(const Point& point) const;

  // From output pixels to upright frame pixels, clipped to the frame. NaN stays NaN. For a
  // quadrilateral crop, it gives the bounds of what the box shows.
  [[nodiscard]] Box to_source(const Box& box) const;
};

}  // namespace falconet
