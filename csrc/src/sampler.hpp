// Bilinear sampling of a frame's channels, one line of the output at a time.
//
// Each source row that is needed is resized along its length once, and kept while lines use it.
// The writing kernel then blends two such rows.
//
// Lines always run along the stored rows, since that is how memory is fast. Mirroring only
// reverses the taps. For a sideways frame a line is a column of the output; the canvas turns it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "falconet/frame.hpp"
#include "falconet/placement.hpp"
#include "kernels/kernels.hpp"
#include "taps.hpp"

namespace falconet {

// Where the samples of one colour channel lie.
struct Channel {
  const std::uint8_t* data;
  std::ptrdiff_t stride;
  int step;     // Bytes from one sample to the next.
  int shift_x;  // 1 where it has half the resolution.
  int shift_y;
};

// Y, U, V or R, G, B.
std::array<Channel, 3> channels_of(const Frame& frame);

class Sampler {
 public:
  // Reads the first `channels` of Y, U, V or R, G, B, and no pixel outside `visible`.
  Sampler(const Kernels& kernels, const Frame& frame, int channels, const Placement& placement,
          const Box& visible);

  // Lines are taken in order. The rows are good until the next call.
  Samples sample(int line);

 private:
  // The taps of the channels that have one resolution.
  struct Grid {
    int first_channel;
    int end_channel;
    ColumnTable across;
    RowTable down;
    ResizeRows resize;
    int resized = 0;  // How many of `down.rows` have been resized.
  };

  struct alignas(kCacheLine) Block {
    float values[kMaxLanes];
  };

  void resize_batch(Grid& grid);
  [[nodiscard]] float* resized_row(int channel, int position);

  std::array<Channel, 3> channels_;
  std::vector<Grid> grids_;  // That of the first channel, then that of the others if it differs.
  std::vector<Block> rows_;  // The last few resized rows of each channel.
  std::ptrdiff_t row_blocks_;
};

}  // namespace falconet
