// Random frames and options, on every target that can run here, against the reference.
// Usage: preprocess_test [CASES]. A case is seeded by its number.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <exception>
#include <iostream>
#include <map>
#include <string>

#include "falconet/simd.hpp"
#include "reference.hpp"

namespace falconet::test {
namespace {

// In levels of 255, on top of the output type's own rounding. Weights have 14 bits, which on
// noise costs 255 / 2^15 on each axis, times the gains of luma and chroma.
constexpr double kLargestError = 0.06;
constexpr double kMeanError = 0.5;  // Rounding included.

int random_side(Dice& dice) { return dice.between(1, dice.pick({3, 18, 70, 70})); }

Frame random_frame(Dice& dice) {
  Frame frame;
  frame.format = static_cast<Format>(dice.between(0, static_cast<int>(Format::kGray)));
  frame.width = random_side(dice);
  frame.height = random_side(dice);
  if (dice.one_in(3)) frame.width = dice.between(71, 700);
  if (dice.one_in(200)) {
    frame.width = dice.pick({2, kMaxFrameSide});
    frame.height = 2 * kMaxFrameSide / frame.width;
  }
  if (frame.format == Format::kYuyv) frame.width += frame.width % 2;
  frame.matrix = dice.pick({Matrix::kBt601, Matrix::kBt709, Matrix::kBt2020});
  frame.full_range = dice.one_in(2);
  if (plane_count(frame.format) == 3) frame.bit_depth = dice.pick({8, 8, 8, 9, 10, 12, 16});
  frame.rotation = dice.pick({0, 0, 90, 180, 270});
  if (dice.one_in(2)) frame.pixel_aspect = std::exp(dice.real(-2, 2));
  return frame;
}

Options random_options(Dice& dice) {
  Options options;
  options.width = random_side(dice);
  options.height = random_side(dice);
  // A long side shows an error that adds up from tap to tap.
  if (dice.one_in(200)) {
    options.width = dice.pick({2, kMaxOutputSide});
    options.height = 2 * kMaxOutputSide / options.width;
  }
  options.fit = dice.pick({Fit::kStretch, Fit::kLetterbox, Fit::kCrop, Fit::kHeight});
  options.align = dice.pick({Align::kCenter, Align::kTopLeft});
  options.crop_fraction = dice.pick({1.0, 0.875, 0.3});
  options.order = dice.pick({Order::kRgb, Order::kBgr, Order::kGray});
  options.layout = dice.pick({Layout::kNchw, Layout::kNhwc});
  options.dtype = dice.pick({DType::kFloat32, DType::kFloat16, DType::kUint8});
  for (double& pad : options.pad) pad = dice.between(0, 255);
  if (dice.one_in(3)) return options;
  for (double& mean : options.mean) mean = dice.real(-20, 150);
  for (double& std : options.std) std = dice.real(0.5, options.dtype == DType::kUint8 ? 1 : 255);
  return options;
}

std::optional<Box> random_crop(const Frame& frame, Dice& dice) {
  if (dice.one_in(2)) return {};
  const double width = frame.upright_width();
  const double height = frame.upright_height();
  const double x = dice.real(-3, width - 0.1);
  const double y = dice.real(-3, height - 0.1);
  const Box box{x, y, std::max(x, 0.0) + dice.real(0.1, width),
                std::max(y, 0.0) + dice.real(0.1, height)};
  if (dice.one_in(2)) return box;
  return Box{std::floor(box.x1), std::floor(box.y1), std::ceil(box.x2), std::ceil(box.y2)};
}

// Points in order on an ellipse are convex. They run either way, and often leave the frame.
Quad random_quad(const Frame& frame, Dice& dice) {
  const Point centre{dice.real(0, frame.upright_width()), dice.real(0, frame.upright_height())};
  const Point radius{dice.real(0.1, frame.upright_width()), dice.real(0.1, frame.upright_height())};
  const double quarter = dice.pick({1.57, 1.57, -1.57});
  double angle = dice.real(0, 6.28);
  Quad quad;
  for (Point& corner : quad) {
    const double at = angle + dice.real(-0.6, 0.6);
    corner = {centre.x + radius.x * std::cos(at), centre.y + radius.y * std::sin(at)};
    angle += quarter;
  }
  return quad;
}

double element(const std::uint8_t* tensor, std::size_t index, DType dtype) {
  if (dtype == DType::kUint8) return tensor[index];
  if (dtype == DType::kFloat32) {
    float value = 0;
    std::memcpy(&value, tensor + 4 * index, 4);
    return value;
  }
  std::uint16_t bits = 0;
  std::memcpy(&bits, tensor + 2 * index, 2);
  const int exponent = bits / 1024 % 32;
  const int fraction = bits % 1024;
  const double size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  return bits >= 0x8000 ? -size : size;
}

double rounding_allowed(double value, DType dtype) {
  if (dtype == DType::kUint8) return 0.5;
  return dtype == DType::kFloat16 ? std::abs(value) / 2048 : 0;
}

struct Errors {
  double sum = 0;
  double count = 0;
  double largest = 0;  // Beyond rounding.
};

bool matches(const std::uint8_t* found, const std::vector<double>& expected,
             const Preprocessor& prepare, Errors& errors) {
  const Options& options = prepare.options();
  const std::size_t channels = prepare.channels();
  double sum = 0;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    const std::size_t channel =
        options.layout == Layout::kNchw ? index * channels / expected.size() : index % channels;
    double wanted = expected[index];
    if (options.dtype == DType::kUint8) wanted = std::clamp(wanted, 0.0, 255.0);
    const double value = element(found, index, options.dtype);
    const double error = std::abs(value - wanted) * options.std[channel];
    const double excess = error - rounding_allowed(wanted, options.dtype) * options.std[channel];
    if (std::isnan(excess) || excess > kLargestError) {
      std::cerr << "element " << index << ": found " << value << ", expected " << wanted << '\n';
      return false;
    }
    sum += error;
    errors.largest = std::max(errors.largest, excess);
  }
  errors.sum += sum;
  errors.count += static_cast<double>(expected.size());
  return true;
}

bool passes(int seed, std::map<std::string, Errors>& errors) {
  Dice dice(seed);
  const Picture picture = random_picture(random_frame(dice), dice);
  const Preprocessor prepare(random_options(dice));
  const std::optional<Box> crop = random_crop(picture.frame, dice);
  const Quad quad = random_quad(picture.frame, dice);
  const bool slanted = seed % 3 == 0;
  const std::vector<double> expected = slanted ? reference(picture, prepare.options(), quad)
                                               : reference(picture, prepare.options(), crop);
  const Guarded out(prepare.output_bytes(), !dice.one_in(4));
  for (const std::string& target : simd_targets()) {
    force_simd_target(target);
    std::memset(out.data(), 0xff, prepare.output_bytes());  // Shows what was left unwritten.
    if (slanted) {
      prepare.run_quad(picture.frame, out.data(), prepare.output_bytes(), quad);
    } else {
      prepare.run(picture.frame, out.data(), prepare.output_bytes(), crop);
    }
    if (!matches(out.data(), expected, prepare, errors[simd_target()])) {
      std::cerr << "case " << seed << " fails on " << target << '\n';
      return false;
    }
  }
  return true;
}

bool all_pass(int cases) {
  std::map<std::string, Errors> errors;
  for (int seed = 0; seed < cases; ++seed) {
    if (!passes(seed, errors)) return false;
  }
  for (const auto& [target, error] : errors) {
    const double mean = error.sum / error.count;
    std::cout << (mean <= kMeanError ? "passed " : "failed ") << target << ": " << cases
              << " cases, mean error " << mean << ", largest beyond rounding " << error.largest
              << " levels\n";
    if (mean > kMeanError) return false;
  }
  return !errors.empty();
}

}  // namespace
}  // namespace falconet::test

int main(int argc, char** argv) try {
  return falconet::test::all_pass(argc > 1 ? std::stoi(argv[1]) : 6000) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
