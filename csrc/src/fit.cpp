#include "fit.hpp"

#include <algorithm>
#include <cmath>

#include "quad.hpp"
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

Point pixel_size(const Frame& frame) {
  return {std::max(frame.pixel_aspect, 1.0), std::max(1 / frame.pixel_aspect, 1.0)};
}

Placement fit(const Options& options, const Frame& frame, const Box& visible, const Point& pixel) {
  Placement placed{
      visible, 0, 0, options.width, options.height, frame.upright_width(), frame.upright_height(),
      {}};
  const double width = visible.width() * pixel.x;
  const double height = visible.height() * pixel.y;
  const double scale_x = options.width / width;
  const double scale_y = options.height / height;
  if (options.fit == Fit::kLetterbox || options.fit == Fit::kHeight) {
    const double scale = options.fit == Fit::kHeight ? scale_y : std::min(scale_x, scale_y);
    placed.width = whole_pixels(std::min<double>(width * scale, options.width));
    placed.height = whole_pixels(height * scale);
    if (options.align == Align::kCenter) {
      placed.left = (options.width - placed.width) / 2;
      placed.top = (options.height - placed.height) / 2;
    }
  } else if (options.fit == Fit::kCrop) {
    const double scale = std::max(scale_x, scale_y) / options.crop_fraction;
    const double trim_x = (width - options.width / scale) / pixel.x / 2;
    const double trim_y = (height - options.height / scale) / pixel.y / 2;
    placed.source = {visible.x1 + trim_x, visible.y1 + trim_y, visible.x2 - trim_x,
                     visible.y2 - trim_y};
  }
  return placed;
}

Point Placement::point_to_source(const Point& point) const {
  const Point flat{source.x1 + (point.x - left) * source.width() / width,
                   source.y1 + (point.y - top) * source.height() / height};
  if (!perspective) return flat;
  const auto times = [&](const auto& row) { return row[0] * flat.x + row[1] * flat.y + row[2]; };
  // The divisor is positive within the crop. A point beyond the horizon stays far out on its side.
  const double scale = 1 / std::max(times(perspective->divisor), 1e-12);
  return {times(perspective->x) * scale, times(perspective->y) * scale};
}

Box Placement::to_source(const Box& box) const {
  if (!perspective) {
    const Point low = point_to_source({box.x1, box.y1});
    const Point high = point_to_source({box.x2, box.y2});
    return clip({low.x, low.y, high.x, high.y}, frame_width, frame_height);
  }
  const Box shown = clip({box.x1 - left, box.y1 - top, box.x2 - left, box.y2 - top}, width, height);
  if (const double sum = shown.width() + shown.height(); std::isnan(sum))
    return {sum, sum, sum, sum};
  const auto at = [&](double x, double y) { return point_to_source({left + x, top + y}); };
  const Quad corners{at(shown.x1, shown.y1), at(shown.x2, shown.y1), at(shown.x2, shown.y2),
                     at(shown.x1, shown.y2)};
  return clip(bounds(corners), frame_width, frame_height);
}

}  // namespace falconet
