#include "taps.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <utility>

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

  // Positions step in fixed point, which is faster than converting each from a double.
  // The extra bits keep the error that adds up over a row far below one weight.
  constexpr std::int64_t kExtra = 1 << 26;
  const auto fixed = [](double samples) {
    return static_cast<std::int64_t>(samples * kWeightOne * kExtra);
  };
  const std::int64_t low = fixed(first);
  const std::int64_t high = fixed(last);
  const std::int64_t step = fixed(pitch);
  std::int64_t position = fixed(start) + kExtra / 2;
  std::vector<Tap> taps(axis.steps);
  for (Tap& tap : taps) {
    tap = tap_at_fixed(static_cast<std::uint64_t>(std::clamp(position, low, high)) / kExtra);
    position += step;
  }
  return taps;
}

ColumnTable::ColumnTable(std::vector<Tap> taps, int step, int sample_bytes, int row_bytes)
    : row_bytes_(row_bytes) {
  const Tap last = taps.back();
  taps.resize((taps.size() + kMaxLanes - 1) / kMaxLanes * kMaxLanes, last);
  while (run_ > 1 && !runs_fit_windows(taps, run_, step, sample_bytes)) run_ /= 2;

  // Near the end of the row the window slides back, so that no load passes the last sample.
  const int last_window = std::max(0, row_bytes - kWindowBytes);
  const Tap* tap = taps.data();
  blocks_.resize(taps.size() / kMaxLanes);
  const int run = run_;
  for (ColumnBlock& block : blocks_) {
    std::uint8_t* pick = block.picks;
    std::int16_t* weight = block.weights;
    std::int32_t* window = block.windows;
    for (const Tap* block_end = tap + kMaxLanes; tap != block_end;) {
      const int start = std::min(lowest(tap, run) * step, last_window);
      *window++ = start;
      for (const Tap* run_end = tap + run; tap != run_end; ++tap) {
        const Tap copy = *tap;  // A byte that is stored could alias it.
        for (const int sample : {copy.first, copy.second}) {
          const int byte = sample * step - start;
          *pick++ = static_cast<std::uint8_t>(byte);
          *pick++ = static_cast<std::uint8_t>(sample_bytes == 2 ? byte + 1 : kPickZero);
        }
        *weight++ = static_cast<std::int16_t>(kWeightOne - copy.weight);
        *weight++ = static_cast<std::int16_t>(copy.weight);
      }
    }
  }
}

RowTable::RowTable(std::vector<Tap> taps) : rows(2 * taps.size()), lines(std::move(taps)) {
  int count = 0;
  const auto position = [&](int row) {
    if (count > 0 && rows[count - 1] == row) return count - 1;
    if (count > 1 && rows[count - 2] == row) return count - 2;
    rows[count] = row;
    return count++;
  };
  const bool upwards = lines.back().first + lines.back().second < lines[0].first + lines[0].second;
  for (Tap& tap : lines) {
    if (upwards) tap.second = position(tap.second);
    tap.first = position(tap.first);
    if (!upwards) tap.second = position(tap.second);
  }
  rows.resize(count);
}

}  // namespace falconet
