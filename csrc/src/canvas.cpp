#include "canvas.hpp"

#include <cstring>

namespace falconet {
namespace {

// Columns are gathered this many at a time, so that float32 goes out a cache line at once.
constexpr int kStripLines = 16;

struct Turn {
  const std::uint8_t* strip;
  std::ptrdiff_t lines;
  std::ptrdiff_t length;
  std::uint8_t* out;
  std::ptrdiff_t out_stride;
};

template <std::ptrdiff_t kPixelBytes>
void transpose(const Turn turn) {
  for (std::ptrdiff_t y = 0; y < turn.length; ++y) {
    for (std::ptrdiff_t x = 0; x < turn.lines; ++x) {
      std::memcpy(turn.out + y * turn.out_stride + x * kPixelBytes,
                  turn.strip + (x * turn.length + y) * kPixelBytes, kPixelBytes);
    }
  }
}

// A size that the compiler knows makes each memcpy a plain move.
void transpose(const Turn& turn, std::ptrdiff_t pixel_bytes) {
  switch (pixel_bytes) {
    case 1: transpose<1>(turn); break;
    case 2: transpose<2>(turn); break;
    case 3: transpose<3>(turn); break;
    case 4: transpose<4>(turn); break;
    case 6: transpose<6>(turn); break;
    default: transpose<12>(turn);
  }
}

}  // namespace

int element_bytes(DType dtype) {
  switch (dtype) {
    case DType::kUint8: return 1;
    case DType::kFloat16: return 2;
    default: return 4;
  }
}

Canvas::Canvas(void* out, const Options& options, int channels, const Placement& placement,
               bool sideways)
    : out_(static_cast<std::uint8_t*>(out)),
      width_(options.width),
      height_(options.height),
      planes_(options.layout == Layout::kNchw ? channels : 1),
      pixel_bytes_(element_bytes(options.dtype) * channels / planes_),
      placed_(placement),
      sideways_(sideways),
      strip_(sideways ? pixel_bytes_ * planes_ * kStripLines * placement.height : 0) {}

void Canvas::pad(WriteRow write, const Mix& mix) {
  if (placed_.width == width_ && placed_.height == height_) return;
  // Straight from the kernel: copying a finished row is slower when `out` is not in the cache.
  const auto fill = [&](int x, int y, int count) {
    Destination to{};
    for (int plane = 0; plane < planes_; ++plane) to.plane[plane] = pixel(plane, x, y);
    write(mix, Samples{}, count, to);
  };
  const int right = placed_.left + placed_.width;
  for (int y = 0; y < height_; ++y) {
    if (y < placed_.top || y >= placed_.top + placed_.height) {
      fill(0, y, width_);
    } else if (placed_.width < width_) {
      fill(0, y, placed_.left);
      fill(right, y, width_ - right);
    }
  }
}

Destination Canvas::begin(int line) {
  Destination to{};
  for (int plane = 0; plane < planes_; ++plane) {
    to.plane[plane] = sideways_ ? strip_line(plane, line % kStripLines)
                                : pixel(plane, placed_.left, placed_.top + line);
  }
  return to;
}

void Canvas::end(int line) {
  const int gathered = line % kStripLines + 1;
  if (!sideways_ || (gathered < kStripLines && line + 1 < lines())) return;
  for (int plane = 0; plane < planes_; ++plane) {
    std::uint8_t* corner = pixel(plane, placed_.left + line + 1 - gathered, placed_.top);
    transpose({strip_line(plane, 0), gathered, placed_.height, corner, width_ * pixel_bytes_},
              pixel_bytes_);
  }
}

std::uint8_t* Canvas::pixel(int plane, int x, int y) const {
  return out_ + pixel_bytes_ * ((plane * height_ + y) * width_ + x);
}

std::uint8_t* Canvas::strip_line(int plane, int line) {
  return strip_.data() + pixel_bytes_ * (plane * kStripLines + line) * placed_.height;
}

}  // namespace falconet
