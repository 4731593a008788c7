#include "taps.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>

namespace falconet {
namespace {

// Taps move one way along the row, so the two ends of a run bound it.
int lowest(const Tap* run, int length) { return std::min(run[0].first, run[length - 1].first); }
int highest(const Tap* run, int length) { return std::max(run[0].second, run[length - 1].second); }

bool runs_fit_windows(const std::vector<Tap>& taps, int run, int step, int sample_bytes) {
  for (std::size_t at = 0; at < taps.size(); at += run) {
    const int reach = highest(&taps[at], run) - lowest(&taps[at], run);
    if (reach * step + sample_bytes > kWindowBytes) return false;
  }
  return true;
}

}  // namespace

std::vector<Tap> taps_along(const Axis& axis, int shift) {
  const double scale = std::ldexp(1.0, -shift);
  const double first = std::floor(axis.low * scale);
  const double last = std::ceil(axis.high * scale) - 1;
  const double pitch = (axis.to - axis.from) / axis.steps * scale;
  const double start = axis.from * scale + pitch / 2 - 0.5;
  std::vector<Tap> taps(axis.steps);
  for (int step = 0; step < axis.steps; ++step) {
    taps[step] = tap_at(std::clamp(start + step * pitch, first, last));
  }
  return taps;
}

ColumnTable::ColumnTable(std::vector<Tap> taps, int step, int sample_bytes, int row_bytes)
    : row_bytes_(row_bytes) {
  const Tap last = taps.back();
  taps.resize((taps.size() + kMaxLanes - 1) / kMaxLanes * kMaxLanes, last);
  while (run_ > 1 && !runs_fit_windows(taps, run_, step, sample_bytes)) run_ /= 2;

  windows_.resize(taps.size() / run_);
  picks_.resize(taps.size() * 4);
  weights_.resize(taps.size() * 2);
  // Near the end of the row the window slides back, so that no load passes the last sample.
  const int last_window = std::max(0, row_bytes - kWindowBytes);
  const Tap* tap = taps.data();
  std::uint8_t* pick = picks_.data();
  std::int16_t* weight = weights_.data();
  for (std::int32_t& window : windows_) {
    const int start = std::min(lowest(tap, run_) * step, last_window);
    window = start;
    for (const Tap* end = tap + run_; tap != end; ++tap) {
      for (const int sample : {tap->first, tap->second}) {
        const int byte = sample * step - start;
        *pick++ = static_cast<std::uint8_t>(byte);
        *pick++ = static_cast<std::uint8_t>(sample_bytes == 2 ? byte + 1 : kPickZero);
      }
      *weight++ = static_cast<std::int16_t>(kWeightOne - tap->weight);
      *weight++ = static_cast<std::int16_t>(tap->weight);
    }
  }
}

Columns ColumnTable::columns() const {
  return {windows_.data(), picks_.data(), weights_.data(),
          static_cast<std::ptrdiff_t>(weights_.size() / 2)};
}

}  // namespace falconet
