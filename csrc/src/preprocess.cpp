#include "falconet/preprocess.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "canvas.hpp"
#include "colour.hpp"
#include "fit.hpp"
#include "kernels/kernels.hpp"
#include "refuse.hpp"
#include "sampler.hpp"

namespace falconet {
namespace {

// False for NaN.
bool within(double value, double low, double high) { return value >= low && value <= high; }

void validate_levels(const Options& options, int channel) {
  const double pad = options.pad[channel];
  const double mean = options.mean[channel];
  const double deviation = options.std[channel];
  if (!within(pad, 0, 255)) refuse("pad: found ", pad, ", expected 0 to 255");
  if (!within(mean, -1e6, 1e6)) refuse("mean: found ", mean, ", expected -1e6 to 1e6");
  if (!within(deviation, 1e-6, 1e6)) refuse("std: found ", deviation, ", expected 1e-6 to 1e6");
  constexpr double kLargestHalf = 65504;
  const double extreme = std::max(std::abs(mean), std::abs(255 - mean)) / deviation;
  if (options.dtype == DType::kFloat16 && extreme > kLargestHalf) {
    refuse("mean and std: found outputs as large as ", extreme, ", expected at most ", kLargestHalf,
           " for float16");
  }
}

void refuse_overlap(const Frame& frame, const void* out, std::size_t out_bytes) {
  const auto out_begin = reinterpret_cast<std::uintptr_t>(out);
  for (int index = 0; index < plane_count(frame.format); ++index) {
    const PlaneShape shape = plane_shape(frame, index);
    const auto top = reinterpret_cast<std::uintptr_t>(frame.planes[index].data);
    const std::uintptr_t bottom = top + frame.planes[index].stride * (shape.rows - 1);
    if (std::min(top, bottom) < out_begin + out_bytes &&
        out_begin < std::max(top, bottom) + shape.row_bytes()) {
      refuse("out: found memory that overlaps plane ", index, ", expected a buffer of its own");
    }
  }
}

}  // namespace

Preprocessor::Preprocessor(const Options& options) : options_(options) {
  if (!within(options.width, 1, kMaxOutputSide) || !within(options.height, 1, kMaxOutputSide)) {
    refuse("output size: found ", options.width, "x", options.height, ", expected 1 to ",
           kMaxOutputSide, " pixels a side");
  }
  if (!within(options.crop_fraction, 0.01, 1)) {
    refuse("crop_fraction: found ", options.crop_fraction, ", expected 0.01 to 1");
  }
  for (int channel = 0; channel < channels(); ++channel) validate_levels(options, channel);
}

std::size_t Preprocessor::output_bytes() const {
  return static_cast<std::size_t>(options_.width) * options_.height * channels() *
         element_bytes(options_.dtype);
}

Placement Preprocessor::placement(const Frame& frame, const std::optional<Box>& crop) const {
  validate(frame);
  return fit(options_, frame, visible_part(frame, crop));
}

void Preprocessor::run(const Frame& frame, void* out, std::size_t out_bytes,
                       const std::optional<Box>& crop) const {
  const Placement placed = placement(frame, crop);
  if (out == nullptr) refuse("out: found a null pointer, expected a buffer");
  if (out_bytes != output_bytes()) {
    refuse("out: found ", out_bytes, " bytes, expected ", output_bytes());
  }
  refuse_overlap(frame, out, out_bytes);

  const Kernels& kernels = active_kernels();
  const auto writer = [&](int inputs) {
    return kernels.writer(inputs, channels(), options_.layout, options_.dtype);
  };
  Canvas canvas(out, options_, channels(), placed, frame.sideways());
  canvas.pad(writer(1), padding_mix(options_));

  const int inputs = channels_read(frame, options_.order);
  const WriteRow write = writer(inputs);
  const Mix mix = picture_mix(frame, options_);
  Sampler sampler(kernels, frame, inputs, placed, visible_part(frame, crop));
  for (int line = 0; line < canvas.lines(); ++line) {
    write(mix, sampler.sample(line), canvas.line_length(), canvas.begin(line));
    canvas.end(line);
  }
}

}  // namespace falconet
