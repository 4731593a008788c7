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

// `position` counts samples times kWeightOne, and lies between the first and the last sample.
inline Tap tap_at_fixed(unsigned position) {
  const auto index = static_cast<int>(position / kWeightOne);
  const auto weight = static_cast<int>(position % kWeightOne);
  return {index, weight > 0 ? index + 1 : index, weight};
}

// `position` counts samples.
inline Tap tap_at(double position) {
  // Halves of a weight, so that the integer division rounds; lround is a slow library call.
  return tap_at_fixed((static_cast<unsigned>(position * (2 * kWeightOne)) + 1) / 2);
}

// `shift` is 1 for a plane with half the resolution.
std::vector<Tap> taps_along(const Axis& axis, int shift);

// Taps along a row, in the form that the kernels read.
class ColumnTable {
 public:
  // Samples are `step` bytes apart, in a row that has `row_bytes` from its first to its last.
  ColumnTable(std::vector<Tap> taps, int step, int sample_bytes, int row_bytes);

  [[nodiscard]] Columns columns() const {
    return {blocks_.data(), blocks_.data() + blocks_.size()};
  }
  [[nodiscard]] int run() const { return run_; }
  [[nodiscard]] int row_bytes() const { return row_bytes_; }

 private:
  std::vector<ColumnBlock> blocks_;
  int run_ = 8;
  int row_bytes_;
};

// Taps down a column. Neighbouring lines share source rows, so each row is listed only once.
struct RowTable {
  explicit RowTable(std::vector<Tap> taps);

  std::vector<int> rows;   // The source rows that are read, in the order of their first use.
  std::vector<Tap> lines;  // `first` and `second` are positions in `rows`, at most 1 apart.
};

}  // namespace falconet
