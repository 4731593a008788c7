// Which two samples each output position blends, along one axis.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/kernels.hpp"

namespace falconet {

// One stored axis, in the pixel edges of the full-size plane.
struct Axis {
  double from;  // Greater than `to` where the axis is mirrored.
  double to;
  double low;  // Only pixels that touch low..high are read.
  double high;
  int steps;
};

struct Tap {
  int first;
  int second;  // The same as `first` when the weight is zero.
  int weight;  // The share of `second`, out of kWeightOne.
};

// `position` counts samples, and lies between the first and the last.
inline Tap tap_at(double position) {
  // Halves of a weight, so that the integer division rounds; lround is a slow library call.
  const int fixed = (static_cast<int>(position * (2 * kWeightOne)) + 1) / 2;
  const int index = fixed / kWeightOne;
  const int weight = fixed % kWeightOne;
  return {index, weight > 0 ? index + 1 : index, weight};
}

// `shift` is 1 for a plane with half the resolution.
std::vector<Tap> taps_along(const Axis& axis, int shift);

// Taps along a row, in the form that the kernels read.
class ColumnTable {
 public:
  // Samples are `step` bytes apart, in a row that has `row_bytes` from its first to its last.
  ColumnTable(std::vector<Tap> taps, int step, int sample_bytes, int row_bytes);

  [[nodiscard]] Columns columns() const;
  [[nodiscard]] int run() const { return run_; }
  [[nodiscard]] int row_bytes() const { return row_bytes_; }

 private:
  std::vector<std::int32_t> windows_;
  std::vector<std::uint8_t> picks_;
  std::vector<std::int16_t> weights_;
  int run_ = 4;
  int row_bytes_;
};

}  // namespace falconet
