#include "falconet/preprocess.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "canvas.hpp"
#include "colour.hpp"
#include "fit.hpp"
#include "kernels/kernels.hpp"
#include "quad.hpp"
#include "quad_sampler.hpp"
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

void validate_output(const Preprocessor& prepare, const Frame& frame, const void* out,
                     std::size_t out_bytes) {
  if (out == nullptr) refuse("out: found a null pointer, expected a buffer");
  if (out_bytes != prepare.output_bytes()) {
    refuse("out: found ", out_bytes, " bytes, expected ", prepare.output_bytes());
  }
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

// The samplers work in pixels of the upright planes. The product comes before the division, so that
// rounding cannot move an edge of the frame to beyond the planes.
Box in_planes(const Box& box, const Frame& frame) {
  if (!frame.nominal_size) return box;
  const auto [width, height] = frame.resolution();
  const Size nominal = *frame.nominal_size;
  return {box.x1 * width / nominal.width, box.y1 * height / nominal.height,
          box.x2 * width / nominal.width, box.y2 * height / nominal.height};
}

Placement in_planes(Placement placed, const Frame& frame) {
  if (!placed.perspective) {
    placed.source = in_planes(placed.source, frame);
    return placed;
  }
  const Box pixel = in_planes(Box{0, 0, 1, 1}, frame);
  for (double& factor : placed.perspective->x) factor *= pixel.width();
  for (double& factor : placed.perspective->y) factor *= pixel.height();
  return placed;
}

template <class AnySampler>
void paint(const Preprocessor& prepare, const Kernels& kernels, const Frame& frame,
           AnySampler& sampler, Canvas& canvas) {
  const Options& options = prepare.options();
  const auto writer = [&](int inputs) {
    return kernels.writer(inputs, prepare.channels(), options.layout, options.dtype);
  };
  canvas.pad(writer(0), padding_mix(options));
  const WriteRow write = writer(channels_read(frame, options.order));
  const Mix mix = picture_mix(frame, options);
  for (int line = 0; line < canvas.lines(); ++line) {
    write(mix, sampler.sample(line), canvas.line_length(), canvas.begin(line));
    canvas.end(line);
  }
}

}  // namespace

Box crop_size(const Frame& frame, const std::optional<Box>& crop) {
  validate(frame);
  const Box visible = visible_part(frame, crop);
  const Point pixel = pixel_size(frame);
  return {0, 0, visible.width() * pixel.x, visible.height() * pixel.y};
}

Box quad_size(const Frame& frame, const Quad& crop) {
  validate(frame);
  validate(crop, frame);
  return straightened(crop, pixel_size(frame));
}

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
  return fit(options_, frame, visible_part(frame, crop), pixel_size(frame));
}

void Preprocessor::run(const Frame& frame, void* out, std::size_t out_bytes,
                       const std::optional<Box>& crop) const {
  const Placement placed = placement(frame, crop);
  validate_output(*this, frame, out, out_bytes);
  const Kernels& kernels = active_kernels();
  Canvas canvas(out, options_, channels(), placed, frame.sideways());
  Sampler sampler(kernels, frame, channels_read(frame, options_.order), in_planes(placed, frame),
                  in_planes(visible_part(frame, crop), frame));
  paint(*this, kernels, frame, sampler, canvas);
}

Placement Preprocessor::quad_placement(const Frame& frame, const Quad& crop) const {
  const Box size = quad_size(frame, crop);
  Placement placed = fit(options_, frame, size, {1, 1});
  placed.perspective = perspective_onto(crop, size);
  return placed;
}

void Preprocessor::run_quad(const Frame& frame, void* out, std::size_t out_bytes,
                            const Quad& crop) const {
  const Placement placed = quad_placement(frame, crop);
  validate_output(*this, frame, out, out_bytes);
  Canvas canvas(out, options_, channels(), placed, false);
  QuadSampler sampler(frame, channels_read(frame, options_.order), in_planes(placed, frame));
  paint(*this, active_kernels(), frame, sampler, canvas);
}

}  // namespace falconet
