#include "colour.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace falconet {
namespace {

// One output channel, from 0 to 255, as gains on the three stored channels and a constant.
using Affine = std::array<double, 4>;

struct LumaShares {
  double red;
  double green;
  double blue;
};

// From the ITU-R recommendations of the same names.
LumaShares luma_shares(Matrix matrix) {
  switch (matrix) {
    case Matrix::kBt709: return {0.2126, 0.7152, 0.0722};
    case Matrix::kBt2020: return {0.2627, 0.6780, 0.0593};
    default: return {0.299, 0.587, 0.114};
  }
}

bool is_rgb(Format format) { return format == Format::kRgb || format == Format::kBgr; }

// The sampler hands over BGR frames as R, G, B too.
std::array<Affine, 3> from_rgb(Order order) {
  if (order != Order::kGray) return {{{1, 0, 0, 0}, {0, 1, 0, 0}, {0, 0, 1, 0}}};
  const LumaShares share = luma_shares(Matrix::kBt601);
  return {{{share.red, share.green, share.blue, 0}}};
}

std::array<Affine, 3> from_yuv(const Frame& frame, bool with_chroma) {
  const double unit = std::ldexp(1.0, frame.bit_depth - 8);
  const double peak = 256 * unit - 1;
  const double black = frame.full_range ? 0 : 16 * unit;
  const double luma = 255 / (frame.full_range ? peak : 219 * unit);
  const double chroma = with_chroma ? 255 / (frame.full_range ? peak : 224 * unit) : 0;
  const auto channel = [&](double u, double v) {
    return Affine{luma, u * chroma, v * chroma, -black * luma - (u + v) * chroma * 128 * unit};
  };
  const LumaShares share = luma_shares(frame.matrix);
  const double red_v = 2 * (1 - share.red);
  const double blue_u = 2 * (1 - share.blue);
  return {channel(0, red_v),
          channel(-blue_u * share.blue / share.green, -red_v * share.red / share.green),
          channel(blue_u, 0)};
}

// Puts the outputs into the form that kernels.hpp describes. Output 0 must not depend on
// source[2], nor output 2 on source[0].
void factorise(const std::array<Affine, 3>& outputs, const std::array<int, 3>& source, Mix& mix) {
  // How much of a term is added to another term's output.
  const auto share = [&](int out, int term) {
    const int in = source[term];
    return in == source[out] ? 0 : outputs[out][in] / outputs[term][in];
  };
  const double middle_bias =
      (outputs[1][3] - share(1, 0) * outputs[0][3] - share(1, 2) * outputs[2][3]) /
      (1 - share(1, 0) * share(0, 1) - share(1, 2) * share(2, 1));
  for (int term = 0; term < 3; ++term) {
    mix.source[term] = source[term];
    mix.gain[term] = static_cast<float>(outputs[term][source[term]]);
    mix.bias[term] = static_cast<float>(
        term == 1 ? middle_bias : outputs[term][3] - share(term, 1) * middle_bias);
  }
  for (int side = 0; side < 2; ++side) {
    mix.from_middle[side] = static_cast<float>(share(2 * side, 1));
    mix.to_middle[side] = static_cast<float>(share(1, 2 * side));
  }
}

Mix normalised(const std::array<Affine, 3>& channels, const std::array<int, 3>& source,
               const Options& options) {
  const bool bytes = options.dtype == DType::kUint8;
  Mix mix{};
  std::array<Affine, 3> outputs{};
  for (int out = 0; out < 3; ++out) {
    const int index = options.order == Order::kGray ? 0 : out;
    // The kernels truncate to uint8, so the half that makes them round goes in here.
    const auto level = [&](double pixel) {
      return (pixel - options.mean[index]) / options.std[index] + (bytes ? 0.5 : 0);
    };
    const auto bound = [&](double pixel) {
      return static_cast<float>(bytes ? std::clamp(level(pixel), 0.0, 255.0) : level(pixel));
    };
    for (int in = 0; in < 3; ++in) outputs[out][in] = channels[index][in] / options.std[index];
    outputs[out][3] = level(channels[index][3]);
    mix.low[out] = bound(0);
    mix.high[out] = bound(255);
  }
  factorise(outputs, source, mix);
  return mix;
}

}  // namespace

int channels_read(const Frame& frame, Order order) {
  if (is_rgb(frame.format)) return 3;
  return frame.format == Format::kGray || order == Order::kGray ? 1 : 3;
}

Mix picture_mix(const Frame& frame, const Options& options) {
  const bool rgb = is_rgb(frame.format);
  const bool colour = channels_read(frame, options.order) == 3;
  auto channels = rgb ? from_rgb(options.order) : from_yuv(frame, colour);
  std::array<int, 3> source{0, 0, 0};
  if (colour) source = rgb ? std::array{0, 1, 2} : std::array{2, 0, 1};  // R, G, B or V, Y, U.
  if (options.order == Order::kBgr) {
    std::swap(channels[0], channels[2]);
    std::swap(source[0], source[2]);
  }
  return normalised(channels, source, options);
}

Mix padding_mix(const Options& options) {
  const auto& pad = options.pad;
  return normalised({{{0, 0, 0, pad[0]}, {0, 0, 0, pad[1]}, {0, 0, 0, pad[2]}}}, {}, options);
}

}  // namespace falconet
