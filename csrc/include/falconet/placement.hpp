// Which part of a frame lands on which part of a model's input.
#pragma once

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

struct Placement {
  Box source;    // In upright frame pixels.
  int left = 0;  // Where `source` lands in the output; the rest is padding.
  int top = 0;
  int width = 0;
  int height = 0;
  int frame_width = 0;
  int frame_height = 0;

  // From output pixels to upright frame pixels, clipped to the frame. NaN stays NaN.
  [[nodiscard]] Box to_source(const Box& box) const;
};

}  // namespace falconet
