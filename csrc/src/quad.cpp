#include "quad.hpp"

#include <algorithm>
#include <cmath>

#include "refuse.hpp"

namespace falconet {
namespace {

constexpr double kFarthest = 1e6;
constexpr double kLeastTurn = 1e-6;  // Twice the area of the triangle at a corner.

Point step(const Point& from, const Point& to) { return {to.x - from.x, to.y - from.y}; }
double cross(const Point& a, const Point& b) { return a.x * b.y - a.y * b.x; }

// False for NaN.
bool is_convex(const Quad& quad) {
  int clockwise = 0;
  for (int index = 0; index < 4; ++index) {
    const Point& corner = quad[index];
    if (std::abs(corner.x) > kFarthest || std::abs(corner.y) > kFarthest) return false;
    const double turn =
        cross(step(corner, quad[(index + 1) % 4]), step(corner, quad[(index + 3) % 4]));
    if (turn >= kLeastTurn) ++clockwise;
    if (turn <= -kLeastTurn) --clockwise;
  }
  return std::abs(clockwise) == 4;
}

}  // namespace

void validate(const Quad& quad, const Frame& frame) {
  const Box box = bounds(quad);
  const int width = frame.upright_width();
  const int height = frame.upright_height();
  if (is_convex(quad) && box.x2 > 0 && box.y2 > 0 && box.x1 < width && box.y1 < height) return;
  const auto& [a, b, c, d] = quad;
  refuse("crop: found (", a.x, ", ", a.y, "), (", b.x, ", ", b.y, "), (", c.x, ", ", c.y, "), (",
         d.x, ", ", d.y,
         "), expected the corners, in order and within 1e6, of a convex shape at the ", width, "x",
         height, " frame");
}

Box straightened(const Quad& quad, const Point& pixel) {
  const auto distance = [&](const Point& from, const Point& to) {
    return std::hypot((to.x - from.x) * pixel.x, (to.y - from.y) * pixel.y);
  };
  const auto& [a, b, c, d] = quad;
  return {0, 0, std::max(distance(a, b), distance(d, c)), std::max(distance(a, d), distance(b, c))};
}

Perspective perspective_onto(const Quad& quad, const Box& size) {
  // On the unit square the divisor is 1 at `a`, 1 + g at `b` and 1 + h at `d`. Asking that (1, 1)
  // lands on `c` leaves two linear equations. Both g and h are 0 for a parallelogram.
  const auto& [a, b, c, d] = quad;
  const Point skew{a.x - b.x + c.x - d.x, a.y - b.y + c.y - d.y};
  const double determinant = cross(step(c, b), step(c, d));
  const double g = cross(skew, step(c, d)) / determinant;
  const double h = cross(step(c, b), skew) / determinant;
  return {{(b.x * (1 + g) - a.x) / size.x2, (d.x * (1 + h) - a.x) / size.y2, a.x},
          {(b.y * (1 + g) - a.y) / size.x2, (d.y * (1 + h) - a.y) / size.y2, a.y},
          {g / size.x2, h / size.y2, 1}};
}

Box bounds(const Quad& quad) {
  const auto& [a, b, c, d] = quad;
  return {std::min({a.x, b.x, c.x, d.x}), std::min({a.y, b.y, c.y, d.y}),
          std::max({a.x, b.x, c.x, d.x}), std::max({a.y, b.y, c.y, d.y})};
}

}  // namespace falconet
