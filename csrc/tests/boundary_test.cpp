// What the library must refuse from a C++ caller, and extreme crops that it must survive.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

#include "falconet/preprocess.hpp"

namespace falconet::test {
namespace {

// A valid call, for each test to spoil in one way.
struct Call {
  std::vector<std::uint8_t> pixels = std::vector<std::uint8_t>(24, 77);
  std::vector<std::uint8_t> tensor = std::vector<std::uint8_t>(12);
  Frame frame{Format::kGray, 6, 4, {{{pixels.data(), 6}}}, Matrix::kBt601, true};
  Options options{2, 2,           Fit::kStretch, Align::kCenter,
                  1, Order::kRgb, Layout::kNchw, DType::kUint8};
  void* out = tensor.data();
  std::size_t out_bytes = tensor.size();
  std::optional<Box> crop;
  std::optional<Quad> quad;

  void run() const {
    if (quad) {
      Preprocessor(options).run_quad(frame, out, out_bytes, *quad);
    } else {
      Preprocessor(options).run(frame, out, out_bytes, crop);
    }
  }
};

bool refused(const std::string& subject, void (*spoil)(Call&)) {
  Call call;
  spoil(call);
  try {
    call.run();
    std::cerr << subject << ": was not refused\n";
  } catch (const std::invalid_argument& error) {
    if (std::string(error.what()).rfind(subject, 0) == 0) return true;
    std::cerr << subject << ": refused as '" << error.what() << "'\n";
  }
  return false;
}

bool bad_calls_are_refused() {
  return refused("frame size", [](Call& call) { call.frame.width = 0; }) &&
         refused("frame size", [](Call& call) { call.frame.height = kMaxFrameSide + 1; }) &&
         refused("plane 1", [](Call& call) { call.frame.format = Format::kNv12; }) &&
         refused("bit_depth", [](Call& call) { call.frame.bit_depth = 10; }) &&
         refused("rotation", [](Call& call) { call.frame.rotation = -90; }) &&
         refused("pixel_aspect", [](Call& call) { call.frame.pixel_aspect = 0; }) &&
         refused("pixel_aspect", [](Call& call) { call.frame.pixel_aspect = std::nan(""); }) &&
         refused("output size", [](Call& call) { call.options.width = kMaxOutputSide + 1; }) &&
         refused("std", [](Call& call) { call.options.std[2] = 0; }) &&
         refused("out", [](Call& call) { call.out = nullptr; }) &&
         refused("out", [](Call& call) { call.out_bytes = 11; }) &&
         refused("out", [](Call& call) { call.out = call.pixels.data() + 12; }) &&
         refused("crop", [](Call& call) { call.crop = Box{0, 0, std::nan(""), 4}; }) &&
         refused("crop", [](Call& call) { call.crop = Box{6, 0, 9, 4}; }) &&
         refused("crop", [](Call& call) { call.crop = Box{0, 0, 1e-300, 4}; });
}

// A square with its third corner moved.
Quad dented(double x, double y) { return {{{0, 0}, {4, 0}, {x, y}, {0, 4}}}; }

bool bad_quads_are_refused() {
  return refused("crop", [](Call& call) { call.quad = dented(1, 1); }) &&
         refused("crop", [](Call& call) { call.quad = dented(2, 2); }) &&
         refused("crop", [](Call& call) { call.quad = dented(-4, 4); }) &&
         refused("crop", [](Call& call) { call.quad = dented(4, 2e6); }) &&
         refused("crop", [](Call& call) { call.quad = dented(std::nan(""), 4); }) &&
         refused("crop", [](Call& call) { call.quad = Quad{{{6, 0}, {9, 0}, {9, 4}, {6, 4}}}; }) &&
         refused("out", [](Call& call) {
           call.quad = dented(4, 4);
           call.out_bytes = 11;
         });
}

bool stays_flat(Call& call) {
  for (int variant = 0; variant < 48; ++variant) {
    call.frame.rotation = variant % 4 * 90;
    call.options.fit = static_cast<Fit>(variant / 4 % 4);
    call.frame.pixel_aspect = std::array{1.0, 1e-6, 1e6}[variant / 16];
    call.options.pad = {77, 77, 77};
    std::fill(call.tensor.begin(), call.tensor.end(), 0);
    call.run();
    if (std::count(call.tensor.begin(), call.tensor.end(), 77) != 12) {
      std::cerr << "a flat picture did not stay flat, in variant " << variant << '\n';
      return false;
    }
  }
  return true;
}

bool extreme_crops_stay_inside() {
  constexpr double kFar = std::numeric_limits<double>::infinity();
  for (const Box& crop : {Box{-kFar, -kFar, kFar, kFar}, Box{0, 0, 2e-6, 2e-6},
                          Box{4 - 2e-6, 4 - 2e-6, 4, 4}, Box{1, -1e300, 1 + 2e-6, 1e300}}) {
    Call call;
    call.crop = crop;
    if (!stays_flat(call)) return false;
  }
  for (const Quad& quad : {dented(1e6, 1e6), dented(2, 2 + 1e-6), dented(1e-6, 1e6),
                           Quad{{{-1e6, 0}, {1e6, 0}, {1e6, 1e-12}, {-1e6, 1e-12}}}}) {
    Call call;
    call.quad = quad;
    if (!stays_flat(call)) return false;
  }
  return true;
}

}  // namespace
}  // namespace falconet::test

int main() {
  using namespace falconet::test;
  return bad_calls_are_refused() && bad_quads_are_refused() && extreme_crops_stay_inside() ? 0 : 1;
}
