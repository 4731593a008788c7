#include "fit.hpp"

#include <algorithm>
#include <cmath>

#include "refuse.hpp"

namespace falconet {
namespace {

Box clip(const Box& box, double width, double height) {
  return {std::clamp(box.x1, 0.0, width), std::clamp(box.y1, 0.0, height),
          std::clamp(box.x2, 0.0, width), std::clamp(box.y2, 0.0, height)};
}

int whole_pixels(double length) { return std::max(1, static_cast<int>(std::lround(length))); }

}  // namespace

Box visible_part(const Frame& frame, const std::optional<Box>& crop) {
  const double width = frame.upright_width();
  const double height = frame.upright_height();
  if (!crop) return {0, 0, width, height};
  // Any thinner, and mirroring the crop for a rotation could round its two edges together.
  constexpr double kThinnest = 1e-6;
  const Box visible = clip(*crop, width, height);
  const bool has_area = visible.width() >= kThinnest && visible.height() >= kThinnest;  // Not NaN.
  if (!has_area) {
    refuse("crop: found (", crop->x1, ", ", crop->y1, ", ", crop->x2, ", ", crop->y2,
           "), expected x1 < x2 and y1 < y2 with some area inside the ", width, "x", height,
           " frame");
  }
  return visible;
}

Placement fit(const Options& options, const Frame& frame, const Box& visible) {
  Placement placed{
      visible, 0, 0, options.width, options.height, frame.upright_width(), frame.upright_height()};
  const double scale_x = options.width / visible.width();
  const double scale_y = options.height / visible.height();
  if (options.fit == Fit::kLetterbox) {
    const double scale = std::min(scale_x, scale_y);
    placed.width = whole_pixels(visible.width() * scale);
    placed.height = whole_pixels(visible.height() * scale);
    if (options.align == Align::kCenter) {
      placed.left = (options.width - placed.width) / 2;
      placed.top = (options.height - placed.height) / 2;
    }
  } else if (options.fit == Fit::kCrop) {
    const double scale = std::max(scale_x, scale_y) / options.crop_fraction;
    const double trim_x = (visible.width() - options.width / scale) / 2;
    const double trim_y = (visible.height() - options.height / scale) / 2;
    placed.source = {visible.x1 + trim_x, visible.y1 + trim_y, visible.x2 - trim_x,
                     visible.y2 - trim_y};
  }
  return placed;
}

Box Placement::to_source(const Box& box) const {
  const auto x = [&](double at) { return source.x1 + (at - left) * source.width() / width; };
  const auto y = [&](double at) { return source.y1 + (at - top) * source.height() / height; };
  return clip({x(box.x1), y(box.y1), x(box.x2), y(box.y2)}, frame_width, frame_height);
}

}  // namespace falconet
