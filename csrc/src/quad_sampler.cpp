#include "quad_sampler.hpp"

#include <algorithm>
#include <cstring>

namespace falconet {
namespace {

Point stored(const Point& upright, const Frame& frame) {
  switch (frame.rotation) {
    case 90: return {frame.width - upright.y, upright.x};
    case 180: return {frame.width - upright.x, frame.height - upright.y};
    case 270: return {upright.y, frame.height - upright.x};
    default: return upright;
  }
}

// `edge` is in the pixel edges of the full-size plane, which has `pixels` along this axis.
Tap tap_near(double edge, int pixels, int shift) {
  const double last = (pixels - 1) >> shift;
  const double position = (shift == 0 ? edge : edge / 2) - 0.5;
  return tap_at(position > 0 ? std::min(position, last) : 0);  // NaN goes to 0.
}

template <class Sample>
void gather(const Channel& channel, const std::vector<Tap>& across, const std::vector<Tap>& down,
            float* out) {
  constexpr float kUnit = 1.0F / kWeightOne / kWeightOne;
  for (std::size_t x = 0; x < across.size(); ++x) {
    const Tap column = across[x];
    const auto blend = [&](int y) {
      const auto at = [&](std::ptrdiff_t index) {
        Sample sample = 0;
        std::memcpy(&sample, channel.data + y * channel.stride + index * channel.step,
                    sizeof sample);
        return sample;
      };
      return static_cast<float>(at(column.first) * (kWeightOne - column.weight) +
                                at(column.second) * column.weight);
    };
    const Tap row = down[x];
    out[x] = (blend(row.first) * static_cast<float>(kWeightOne - row.weight) +
              blend(row.second) * static_cast<float>(row.weight)) *
             kUnit;
  }
}

}  // namespace

QuadSampler::QuadSampler(const Frame& frame, int channels, const Placement& placement)
    : frame_(frame),
      placed_(placement),
      channel_count_(channels),
      channels_(channels_of(frame)),
      points_(placement.width),
      across_(placement.width),
      down_(placement.width),
      rows_(points_.size() * channels + kMaxLanes) {}

Samples QuadSampler::sample(int line) {
  Point centre{placed_.left + 0.5, placed_.top + line + 0.5};
  for (Point& point : points_) {
    point = stored(placed_.point_to_source(centre), frame_);
    centre.x += 1;
  }
  Samples samples{};
  for (int index = 0; index < channel_count_; ++index) {
    const Channel& channel = channels_[index];
    if (index == 0 || channel.shift_x != channels_[index - 1].shift_x) {
      for (std::size_t x = 0; x < points_.size(); ++x) {
        across_[x] = tap_near(points_[x].x, frame_.width, channel.shift_x);
        down_[x] = tap_near(points_[x].y, frame_.height, channel.shift_y);
      }
    }
    float* out = &rows_[index * points_.size()];
    if (frame_.bit_depth > 8) {
      gather<std::uint16_t>(channel, across_, down_, out);
    } else {
      gather<std::uint8_t>(channel, across_, down_, out);
    }
    samples.channel[index] = out;
  }
  return samples;
}

}  // namespace falconet
