#include "sampler.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace falconet {
namespace {

// A line can need the last row of one batch and the first row of the next.
constexpr int kKeptRows = kBatchRows + 1;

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
    : channels_(channels_of(frame)) {
  const std::pair<Axis, Axis> axes = stored_axes(frame, placement, visible);
  const Axis& across = axes.first;
  const Axis& down = axes.second;
  const int sample_bytes = plane_shape(frame, 0).sample_bytes;
  const auto add_grid = [&](int first, int end) {
    const Channel& channel = channels_[first];
    const int row_bytes = ((frame.width - 1) >> channel.shift_x) * channel.step + sample_bytes;
    ColumnTable table(taps_along(across, channel.shift_x), channel.step, sample_bytes, row_bytes);
    const ResizeRows resize = kernels.resizer(table.run(), sample_bytes);
    grids_.push_back(
        {first, end, std::move(table), RowTable(taps_along(down, channel.shift_y)), resize});
  };
  const int full_size = channels_[1].shift_x > 0 ? 1 : channels;
  add_grid(0, full_size);
  if (full_size < channels) add_grid(full_size, channels);

  row_blocks_ = (across.steps + kMaxLanes - 1) / kMaxLanes;
  rows_.resize(row_blocks_ * channels * kKeptRows);
}

Samples Sampler::sample(int line) {
  Samples samples;
  samples.unit = 1.0F / kWeightOne;
  for (Grid& grid : grids_) {
    const Tap tap = grid.down.lines[line];
    if (grid.resized <= std::max(tap.first, tap.second)) resize_batch(grid);
    for (int index = grid.first_channel; index < grid.end_channel; ++index) {
      samples.channel[index] = resized_row(index, tap.first);
      samples.below[index] = resized_row(index, tap.second);
      samples.weight[index] = static_cast<float>(tap.weight) / kWeightOne;
    }
  }
  return samples;
}

void Sampler::resize_batch(Grid& grid) {
  const Columns columns = grid.across.columns();
  const int last = static_cast<int>(grid.down.rows.size()) - 1;
  for (int index = grid.first_channel; index < grid.end_channel; ++index) {
    const Channel& channel = channels_[index];
    const auto source = [&](int position) {
      return channel.data + grid.down.rows[std::min(position, last)] * channel.stride;
    };
    RowBatch batch;
    std::array<std::array<std::uint8_t, kWindowBytes>, kBatchRows> copies{};
    for (int row = 0; row < kBatchRows; ++row) {
      const int position = grid.resized + row;
      batch.source[row] = source(position);
      batch.resized[row] = resized_row(index, position);
      batch.next[row] = source(position + kBatchRows);
      // A row that is shorter than one window is read from a copy.
      if (const int bytes = grid.across.row_bytes(); bytes < kWindowBytes) {
        std::memcpy(copies[row].data(), batch.source[row], bytes);
        batch.source[row] = copies[row].data();
      }
    }
    grid.resize(columns, batch);
  }
  grid.resized += kBatchRows;
}

float* Sampler::resized_row(int channel, int position) {
  return rows_[(channel * kKeptRows + position % kKeptRows) * row_blocks_].values;
}

}  // namespace falconet
