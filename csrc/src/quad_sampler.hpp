// Bilinear sampling of a quadrilateral, one line of the output at a time.
//
// A slanted line crosses the stored rows, so the kernels' windows are of no use: each sample is
// fetched by itself. Colour and normalisation still go through the kernels.
#pragma once

#include <array>
#include <vector>

#include "sampler.hpp"

namespace falconet {

class QuadSampler {
 public:
  // Reads the first `channels` of Y, U, V or R, G, B. Beyond the frame, its edge is repeated.
  QuadSampler(const Frame& frame, int channels, const Placement& placement);

  // The rows are good until the next call.
  Samples sample(int line);

 private:
  Frame frame_;
  Placement placed_;
  int channel_count_;
  std::array<Channel, 3> channels_;
  std::vector<Point> points_;  // Of one line, in the stored picture.
  std::vector<Tap> across_;
  std::vector<Tap> down_;
  std::vector<float> rows_;
};

}  // namespace falconet
