// A view of one picture in somebody else's memory.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

namespace falconet {

inline constexpr int kMaxFrameSide = 32768;

enum class Format { kI420, kI422, kI444, kNv12, kYuyv, kBgr, kRgb, kGray };
enum class Matrix { kBt601, kBt709, kBt2020 };

struct Plane {
  const void* data = nullptr;  // The first sample of the top row.
  std::ptrdiff_t stride = 0;   // Bytes from one row to the next; of any sign.
};

struct Size {
  int width = 0;
  int height = 0;
};

struct Frame {
  Format format = Format::kI420;
  int width = 0;  // As stored, before rotation.
  int height = 0;
  std::array<Plane, 3> planes{};
  Matrix matrix = Matrix::kBt601;
  bool full_range = false;  // For YUV and grey; RGB is always full.
  int bit_depth = 8;        // 9 to 16, for planar YUV, in the low bits of 16-bit samples.
  int rotation = 0;         // Degrees counter-clockwise that turn the stored picture upright.
  // The width of a pixel of the upright picture over its height: 2 for a half-width stream. Fitting
  // keeps the true shape. Crops and boxes stay in the frame's own pixels.
  double pixel_aspect = 1;
  // The size of the upright picture that the planes stand for, if it is not their own: that of the
  // main stream, for a frame of a substream. Crops, boxes and `pixel_aspect` are in its pixels.
  std::optional<Size> nominal_size = std::nullopt;

  [[nodiscard]] bool sideways() const { return rotation == 90 || rotation == 270; }
  // The size of the planes, turned upright.
  [[nodiscard]] Size resolution() const {
    return sideways() ? Size{height, width} : Size{width, height};
  }
  [[nodiscard]] int upright_width() const { return nominal_size.value_or(resolution()).width; }
  [[nodiscard]] int upright_height() const { return nominal_size.value_or(resolution()).height; }
};

// The memory that one plane must cover. Nothing outside it is ever read.
struct PlaneShape {
  int rows = 0;
  int columns = 0;
  int samples = 0;  // For each column: 3 for RGB, 2 for YUYV and for the chroma of NV12.
  int sample_bytes = 0;

  [[nodiscard]] int row_bytes() const { return columns * samples * sample_bytes; }
};

int plane_count(Format format);
PlaneShape plane_shape(const Frame& frame, int index);

// Throws std::invalid_argument if a field is out of range or a plane is missing.
void validate(const Frame& frame);

}  // namespace falconet
