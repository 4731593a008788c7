#include "falconet/frame.hpp"

#include "refuse.hpp"

namespace falconet {
namespace {

void validate_size(const Size& size) {
  const auto [width, height] = size;
  if (width < 1 || height < 1 || width > kMaxFrameSide || height > kMaxFrameSide) {
    refuse("frame size: found ", width, "x", height, ", expected 1 to ", kMaxFrameSide,
           " pixels a side");
  }
}

}  // namespace

int plane_count(Format format) {
  switch (format) {
    case Format::kI420:
    case Format::kI422:
    case Format::kI444: return 3;
    case Format::kNv12: return 2;
    default: return 1;
  }
}

PlaneShape plane_shape(const Frame& frame, int index) {
  const int width = frame.width;
  const int height = frame.height;
  const int half_width = width - width / 2;
  const int half_height = height - height / 2;
  const int bytes = frame.bit_depth > 8 ? 2 : 1;
  if (index > 0 && frame.format == Format::kI420) return {half_height, half_width, 1, bytes};
  if (index > 0 && frame.format == Format::kI422) return {height, half_width, 1, bytes};
  if (index > 0 && frame.format == Format::kNv12) return {half_height, half_width, 2, bytes};
  if (frame.format == Format::kYuyv) return {height, width, 2, bytes};
  if (frame.format == Format::kBgr || frame.format == Format::kRgb)
    return {height, width, 3, bytes};
  return {height, width, 1, bytes};
}

void validate(const Frame& frame) {
  validate_size({frame.width, frame.height});
  if (frame.nominal_size) validate_size(*frame.nominal_size);
  if (frame.format == Format::kYuyv && frame.width % 2 != 0) {
    refuse("YUYV width: found ", frame.width, ", expected an even number");
  }
  if (frame.rotation != 0 && frame.rotation != 180 && !frame.sideways()) {
    refuse("rotation: found ", frame.rotation, ", expected 0, 90, 180 or 270");
  }
  const bool is_in_range = frame.pixel_aspect >= 1e-6 && frame.pixel_aspect <= 1e6;  // Not NaN.
  if (!is_in_range) refuse("pixel_aspect: found ", frame.pixel_aspect, ", expected 1e-6 to 1e6");
  const int planes = plane_count(frame.format);
  if (frame.bit_depth < 8 || frame.bit_depth > (planes == 3 ? 16 : 8)) {
    refuse("bit_depth: found ", frame.bit_depth, ", expected ", planes == 3 ? "8 to 16" : "8");
  }
  for (int index = 0; index < planes; ++index) {
    if (frame.planes[index].data == nullptr) {
      refuse("plane ", index, ": found a null pointer, expected pixels");
    }
  }
}

}  // namespace falconet
