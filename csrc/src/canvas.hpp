// The output tensor: where each line of the picture goes, and the padding around it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "falconet/preprocess.hpp"
#include "kernels/kernels.hpp"

namespace falconet {

int element_bytes(DType dtype);

class Canvas {
 public:
  // On a `sideways` canvas the lines are the picture's columns.
  Canvas(void* out, const Options& options, int channels, const Placement& placement,
         bool sideways);

  [[nodiscard]] int lines() const { return sideways_ ? placed_.width : placed_.height; }
  [[nodiscard]] int line_length() const { return sideways_ ? placed_.height : placed_.width; }

  // Fills all that is outside the picture, with what `write` makes of `mix` and no inputs.
  void pad(WriteRow write, const Mix& mix);

  // Lines are written in order: each to where `begin` says, and followed by `end`.
  Destination begin(int line);
  void end(int line);

 private:
  [[nodiscard]] std::uint8_t* pixel(int plane, int x, int y) const;
  [[nodiscard]] std::uint8_t* strip_line(int plane, int line);

  std::uint8_t* out_;
  int width_;
  int height_;
  int planes_;
  std::ptrdiff_t pixel_bytes_;  // Within one plane.
  Placement placed_;
  bool sideways_;
  std::vector<std::uint8_t> strip_;
};

}  // namespace falconet
