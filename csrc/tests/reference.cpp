#include "reference.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

namespace falconet::test {
namespace {

using Triple = std::array<double, 3>;

// Undoes the rotation a quarter turn at a time.
Point to_stored(Point point, const Frame& frame) {
  double width = frame.upright_width();
  double height = frame.upright_height();
  for (int turned = 0; turned < frame.rotation; turned += 90) {
    point = {height - point.y, point.x};
    std::swap(width, height);
  }
  return point;
}

// Samples beyond the two corners repeat the nearest one between them.
double bilinear(const Grid& grid, Point point, Point corner, Point opposite) {
  const auto inside = [](double index, double edge, double other_edge, int pixels) {
    return static_cast<int>(std::clamp(index, std::floor(std::min(edge, other_edge) / pixels),
                                       std::ceil(std::max(edge, other_edge) / pixels) - 1));
  };
  const double x = point.x / grid.pixels_across - 0.5;
  const double y = point.y / grid.pixels_down - 0.5;
  double sum = 0;
  for (const double row : {std::floor(y), std::floor(y) + 1}) {
    for (const double column : {std::floor(x), std::floor(x) + 1}) {
      const int at = inside(row, corner.y, opposite.y, grid.pixels_down) * grid.width +
                     inside(column, corner.x, opposite.x, grid.pixels_across);
      sum += (1 - std::abs(x - column)) * (1 - std::abs(y - row)) * grid.values[at];
    }
  }
  return sum;
}

Triple to_rgb(const Triple& stored, const Frame& frame, bool gray) {
  if (frame.format == Format::kRgb || frame.format == Format::kBgr) {
    if (!gray) return stored;
    return {0.299 * stored[0] + 0.587 * stored[1] + 0.114 * stored[2]};
  }
  const double codes = 1 << frame.bit_depth;
  const double y =
      frame.full_range ? stored[0] / (codes - 1) : (stored[0] * 256 / codes - 16) / 219;
  if (gray || frame.format == Format::kGray) return {255 * y, 255 * y, 255 * y};
  const auto difference = [&](double code) {
    return frame.full_range ? (code - codes / 2) / (codes - 1) : (code * 256 / codes - 128) / 224;
  };
  const double kr = Triple{0.299, 0.2126, 0.2627}[static_cast<int>(frame.matrix)];
  const double kb = Triple{0.114, 0.0722, 0.0593}[static_cast<int>(frame.matrix)];
  const double red = y + (2 - 2 * kr) * difference(stored[2]);
  const double blue = y + (2 - 2 * kb) * difference(stored[1]);
  return {255 * red, 255 * (y - kr * red - kb * blue) / (1 - kr - kb), 255 * blue};
}

// Where the whole of `view` would lie in the output; with kCrop it sticks out.
Box landing(const Box& view, const Options& options) {
  const double full_width = options.width;
  const double full_height = options.height;
  const double across = full_width / view.width();
  const double down = full_height / view.height();
  if (options.fit == Fit::kStretch) return {0, 0, full_width, full_height};
  if (options.fit == Fit::kCrop) {
    const double width = view.width() * std::max(across, down) / options.crop_fraction;
    const double height = view.height() * std::max(across, down) / options.crop_fraction;
    return {(full_width - width) / 2, (full_height - height) / 2, (full_width + width) / 2,
            (full_height + height) / 2};
  }
  double width = std::max(1.0, std::round(view.width() * std::min(across, down)));
  double height = std::max(1.0, std::round(view.height() * std::min(across, down)));
  if (options.fit == Fit::kHeight && across < down) {
    width = full_width;
    height = full_height;
  }
  const double share = options.align == Align::kCenter ? 0.5 : 0;
  const double left = std::floor((full_width - width) * share);
  const double top = std::floor((full_height - height) * share);
  return {left, top, left + width, top + height};
}

struct View {
  Box size;
  Box readable;
  std::function<Point(double, double)> at;  // From fractions of the crop to the upright frame.
};

// A quadrilateral is the picture of a parallelogram in space, whose diagonals halve each other. So
// where they cross in the picture tells how near each corner is.
Point in_perspective(const Quad& quad, double across, double down) {
  const auto nearness = [&](int corner) {
    const Point& a = quad[(corner + 1) % 4];
    const Point& b = quad[(corner + 3) % 4];
    const auto reach = [&](const Point& p) {
      return std::abs((b.x - a.x) * (p.y - a.y) - (b.y - a.y) * (p.x - a.x));
    };
    return reach(quad[(corner + 2) % 4]) / (reach(quad[corner]) + reach(quad[(corner + 2) % 4]));
  };
  const std::array<double, 4> shares{(1 - across) * (1 - down), across * (1 - down), across * down,
                                     (1 - across) * down};
  Triple sum{};
  for (int corner = 0; corner < 4; ++corner) {
    const double weight = shares[corner] * nearness(corner);
    sum = {sum[0] + weight * quad[corner].x, sum[1] + weight * quad[corner].y, sum[2] + weight};
  }
  return {sum[0] / sum[2], sum[1] / sum[2]};
}

Triple pixel(const Picture& picture, const Options& options, const View& view, Point centre) {
  const Frame& frame = picture.frame;
  const Box lands = landing(view.size, options);
  const double across = (centre.x - lands.x1) / lands.width();
  const double down = (centre.y - lands.y1) / lands.height();
  if (across < 0 || across > 1 || down < 0 || down > 1) return options.pad;
  const Point upright = view.at(across, down);
  const Box& edge = view.readable;
  Triple stored{};
  for (std::size_t channel = 0; channel < picture.channels.size(); ++channel) {
    stored[channel] =
        bilinear(picture.channels[channel], to_stored(upright, frame),
                 to_stored({edge.x1, edge.y1}, frame), to_stored({edge.x2, edge.y2}, frame));
  }
  Triple colour = to_rgb(stored, frame, options.order == Order::kGray);
  for (double& level : colour) level = std::clamp(level, 0.0, 255.0);
  if (options.order == Order::kBgr) std::swap(colour[0], colour[2]);
  return colour;
}

std::vector<double> tensor_of(const Picture& picture, const Options& options, const View& view) {
  const std::size_t channels = options.order == Order::kGray ? 1 : 3;
  const std::size_t pixels = static_cast<std::size_t>(options.width) * options.height;
  std::vector<double> tensor(pixels * channels);
  std::size_t at = 0;
  for (int y = 0; y < options.height; ++y) {
    for (int x = 0; x < options.width; ++x, ++at) {
      const Triple colour = pixel(picture, options, view, {x + 0.5, y + 0.5});
      for (std::size_t c = 0; c < channels; ++c) {
        tensor[options.layout == Layout::kNchw ? c * pixels + at : at * channels + c] =
            (colour[c] - options.mean[c]) / options.std[c];
      }
    }
  }
  return tensor;
}

}  // namespace

std::vector<double> reference(const Picture& picture, const Options& options,
                              const std::optional<Box>& crop) {
  Box view{0, 0, 1.0 * picture.frame.upright_width(), 1.0 * picture.frame.upright_height()};
  if (crop) {
    view = {std::max(crop->x1, 0.0), std::max(crop->y1, 0.0), std::min(crop->x2, view.x2),
            std::min(crop->y2, view.y2)};
  }
  const auto at = [&](double across, double down) {
    return Point{view.x1 + across * view.width(), view.y1 + down * view.height()};
  };
  const Box size{0, 0, view.width() * picture.frame.pixel_aspect, view.height()};
  return tensor_of(picture, options, {size, view, at});
}

std::vector<double> reference(const Picture& picture, const Options& options, const Quad& crop) {
  const auto side = [&](int from, int to) {
    return std::hypot((crop[from].x - crop[to].x) * picture.frame.pixel_aspect,
                      crop[from].y - crop[to].y);
  };
  const Box size{0, 0, std::max(side(0, 1), side(3, 2)), std::max(side(0, 3), side(1, 2))};
  const Box whole{0, 0, 1.0 * picture.frame.upright_width(), 1.0 * picture.frame.upright_height()};
  const auto at = [&](double across, double down) { return in_perspective(crop, across, down); };
  return tensor_of(picture, options, {size, whole, at});
}

}  // namespace falconet::test
