// From a decoder's planes to a model's input tensor, in one pass.
#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "falconet/frame.hpp"
#include "falconet/placement.hpp"
#include "falconet/tensor.hpp"

namespace falconet {

inline constexpr int kMaxOutputSide = 8192;

// kHeight is for a line of text: as kLetterbox, but one that is too long is squeezed, not shrunk.
enum class Fit { kStretch, kLetterbox, kCrop, kHeight };
enum class Align { kCenter, kTopLeft };
enum class Order { kRgb, kBgr, kGray };

struct Options {
  int width = 0;
  int height = 0;
  Fit fit = Fit::kStretch;
  Align align = Align::kCenter;  // For kLetterbox and kHeight.
  double crop_fraction = 1;      // For kCrop: 0.875 is "resize to 256, keep the middle 224".
  Order order = Order::kRgb;
  Layout layout = Layout::kNchw;
  DType dtype = DType::kFloat32;
  // The output is (pixel - mean) / std, on pixels of 0 to 255. These three are in the output's
  // channel order, and kGray reads only the first of each.
  std::array<double, 3> pad{114, 114, 114};
  std::array<double, 3> mean{0, 0, 0};
  std::array<double, 3> std{1, 1, 1};
};

// The size that a crop has before it is fitted, as a box at the origin. It is in square pixels,
// each as large as the shorter side of the frame's own.
Box crop_size(const Frame& frame, const std::optional<Box>& crop);
Box quad_size(const Frame& frame, const Quad& crop);

// Immutable, so any number of threads may share one. Bad arguments throw std::invalid_argument.
class Preprocessor {
 public:
  explicit Preprocessor(const Options& options);

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] int channels() const { return options_.order == Order::kGray ? 1 : 3; }
  [[nodiscard]] std::size_t output_bytes() const;

  // `crop` is in upright frame pixels, and is clipped to the frame.
  [[nodiscard]] Placement placement(const Frame& frame, const std::optional<Box>& crop = {}) const;

  // Writes all of `out`, which must be output_bytes() long and must not overlap a plane.
  void run(const Frame& frame, void* out, std::size_t out_bytes,
           const std::optional<Box>& crop = {}) const;

  // The same for a convex quadrilateral, which is straightened before it is fitted. It is not
  // clipped: beyond the frame, the frame's edge is repeated.
  [[nodiscard]] Placement quad_placement(const Frame& frame, const Quad& crop) const;
  void run_quad(const Frame& frame, void* out, std::size_t out_bytes, const Quad& crop) const;

 private:
  Options options_;
};

}  // namespace falconet
