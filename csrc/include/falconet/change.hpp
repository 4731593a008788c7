// How much of a small luma plane differs from an earlier one, and where.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace falconet {

// Three packed planes of one size.
struct Lumas {
  int width = 0;
  int height = 0;
  const std::uint8_t* now = nullptr;
  const std::uint8_t* before = nullptr;
  const std::uint8_t* watched = nullptr;  // A cell counts unless this is 0.
};

// Of the overlapping squares of 2x2 cells, the number whose mean has moved by more than
// `threshold`. Noise cancels out in a square, and an object does not. Throws
// std::invalid_argument for a plane that is missing or empty.
std::size_t changed_squares(const Lumas& lumas, int threshold);

// In cells. `right` and `bottom` are the first cells outside it.
struct CellBox {
  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
};

struct MotionOptions {
  int threshold = 0;            // As for `changed_squares`.
  std::size_t min_squares = 1;  // An area with fewer changed squares is left out.
  int fade = 0;                 // The levels by which the reference follows `now` elsewhere.
};

// The bounding boxes of the areas that have changed. Changed squares that are a few cells apart
// belong to one area. `reference`, a fourth plane, gets the next call's `before`: `now` inside the
// boxes, and `before` outside them. So a slow movement adds up until it is found, and a slower
// change of the light does not. Throws as `changed_squares` does.
std::vector<CellBox> moving_boxes(const Lumas& lumas, const MotionOptions& options,
                                  std::uint8_t* reference);

}  // namespace falconet
