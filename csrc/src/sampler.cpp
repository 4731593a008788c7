#include "sampler.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

namespace falconet {
namespace {

constexpr std::size_t kCacheLine = 64;

Axis mirrored(const Axis& axis, int size) {
  return {size - axis.from, size - axis.to, size - axis.high, size - axis.low, axis.steps};
}

// Along the stored rows, and down the stored columns.
std::pair<Axis, Axis> stored_axes(const Frame& frame, const Placement& placed, const Box& visible) {
  const Axis x{placed.source.x1, placed.source.x2, visible.x1, visible.x2, placed.width};
  const Axis y{placed.source.y1, placed.source.y2, visible.y1, visible.y2, placed.height};
  switch (frame.rotation) {
    case 90: return {mirrored(y, frame.width), x};
    case 180: return {mirrored(x, frame.width), mirrored(y, frame.height)};
    case 270: return {y, mirrored(x, frame.height)};
    default: return {x, y};
  }
}

}  // namespace

std::array<Channel, 3> channels_of(const Frame& frame) {
  const auto at = [&](int plane, int offset, int step, int shift_x, int shift_y) {
    const auto* data = static_cast<const std::uint8_t*>(frame.planes[plane].data);
    return Channel{data + offset, frame.planes[plane].stride, step, shift_x, shift_y};
  };
  const int size = plane_shape(frame, 0).sample_bytes;
  const Channel luma = at(0, 0, size, 0, 0);
  switch (frame.format) {
    case Format::kI420: return {luma, at(1, 0, size, 1, 1), at(2, 0, size, 1, 1)};
    case Format::kI422: return {luma, at(1, 0, size, 1, 0), at(2, 0, size, 1, 0)};
    case Format::kI444: return {luma, at(1, 0, size, 0, 0), at(2, 0, size, 0, 0)};
    case Format::kNv12: return {luma, at(1, 0, 2, 1, 1), at(1, 1, 2, 1, 1)};
    case Format::kYuyv: return {at(0, 0, 2, 0, 0), at(0, 1, 4, 1, 0), at(0, 3, 4, 1, 0)};
    case Format::kBgr: return {at(0, 2, 3, 0, 0), at(0, 1, 3, 0, 0), at(0, 0, 3, 0, 0)};
    case Format::kRgb: return {at(0, 0, 3, 0, 0), at(0, 1, 3, 0, 0), at(0, 2, 3, 0, 0)};
    default: return {luma};
  }
}

Sampler::Sampler(const Kernels& kernels, const Frame& frame, int channels,
                 const Placement& placement, const Box& visible)
    : channel_count_(channels), channels_(channels_of(frame)) {
  const auto [across, down] = stored_axes(frame, placement, visible);
  const int sample_bytes = plane_shape(frame, 0).sample_bytes;
  const int grids = channels > 1 && channels_[1].shift_x > 0 ? 2 : 1;
  for (int index = 0; index < grids; ++index) {
    const Channel& channel = channels_[index];
    const int row_bytes = ((frame.width - 1) >> channel.shift_x) * channel.step + sample_bytes;
    ColumnTable table(taps_along(across, channel.shift_x), channel.step, sample_bytes, row_bytes);
    const SampleRow sample_row = kernels.sampler(table.run(), sample_bytes);
    grids_.push_back({std::move(table), taps_along(down, channel.shift_y), sample_row});
  }
  rows_.resize(grids_[0].across.columns().count * channels + kCacheLine / sizeof(float));
}

Samples Sampler::sample(int line) {
  void* aligned = rows_.data();
  std::size_t room = kCacheLine;
  auto* out = static_cast<float*>(std::align(kCacheLine, 0, aligned, room));
  Samples samples{};
  for (int index = 0; index < channel_count_; ++index) {
    const Channel& channel = channels_[index];
    const Grid& grid = index == 0 ? grids_.front() : grids_.back();
    const Tap& tap = grid.down[line];
    const Tap& next = &tap == &grid.down.back() ? tap : grid.down[line + 1];
    const auto row = [&](int y) { return channel.data + y * channel.stride; };
    RowPair rows{row(tap.first), row(tap.second), tap.weight, row(next.first), row(next.second)};

    // A row that is shorter than one window is read from a copy.
    std::array<std::array<std::uint8_t, kWindowBytes>, 2> copies{};
    if (const int bytes = grid.across.row_bytes(); bytes < kWindowBytes) {
      std::memcpy(copies[0].data(), rows.upper, bytes);
      std::memcpy(copies[1].data(), rows.lower, bytes);
      rows.upper = copies[0].data();
      rows.lower = copies[1].data();
    }

    const Columns columns = grid.across.columns();
    grid.sample_row(columns, rows, out);
    samples.channel[index] = out;
    out += columns.count;
  }
  return samples;
}

}  // namespace falconet
