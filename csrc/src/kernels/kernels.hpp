// What each SIMD target provides: two row kernels, which meet in a few kilobytes of L1 cache.
//
// The files in this folder are compiled with wide instruction sets. If one of them emitted an
// inline function that other files use too (even std::min, or std::array's operator[]), the linker
// could keep that copy for all, and the portable path would die on an older processor. So they use
// plain structs and C arrays, and no code from the standard library but memcpy.
#pragma once

#include <cstddef>
#include <cstdint>

#include "falconet/tensor.hpp"

namespace falconet {

constexpr int kMaxLanes = 16;
constexpr int kCacheLine = 64;
constexpr int kWindowBytes = 16;
constexpr int kWeightOne = 1 << 14;  // The largest power of two that fits a signed 16-bit weight.
constexpr int kPickZero = 0x80;      // Gives a zero byte both in x86's PSHUFB and in Arm's TBL.

// The horizontal taps of kMaxLanes outputs. Gather instructions are slow or missing, so a run of
// 8, 4, 2 or 1 neighbouring outputs loads one window of the row, and a byte shuffle picks each
// output's pair of samples.
struct alignas(kCacheLine) ColumnBlock {
  std::uint8_t picks[kMaxLanes * 4];    // For each output: 4 bytes of its window, as two samples.
  std::int16_t weights[kMaxLanes * 2];  // For each output: 2 that add up to kWeightOne.
  std::int32_t windows[kMaxLanes];      // For each run: where in the row its window starts.
};

struct Columns {
  const ColumnBlock* begin;
  const ColumnBlock* end;
};

// Source rows to resize together, so that their taps are loaded only once.
constexpr int kBatchRows = 2;
struct RowBatch {
  const std::uint8_t* source[kBatchRows];
  float* resized[kBatchRows];  // Scaled by kWeightOne.
  // The next batch's rows, to prefetch. Shrinking skips rows, which defeats the hardware's own
  // prefetcher: on a frame that is not in the cache this saves a fifth to a third of the time.
  const std::uint8_t* next[kBatchRows];
};

// One line of the output. Input i is channel[i] blended with below[i], times `unit`.
// The rows are readable up to the next multiple of kMaxLanes.
struct Samples {
  const float* channel[3] = {};
  const float* below[3] = {};  // Null where there is nothing to blend.
  float weight[3] = {};        // The share of `below`.
  float unit = 1;
};

// Colour conversion and normalisation. In YUV, red does not depend on U, nor blue on V. With the
// terms made from V, Y and U, this form needs 4 multiplications where a full matrix needs 9.
//
//   term[i]   = gain[i] * input[source[i]] + bias[i]
//   output[0] = term[0] + from_middle[0] * term[1]
//   output[1] = term[1] + to_middle[0] * term[0] + to_middle[1] * term[2]
//   output[2] = term[2] + from_middle[1] * term[1]
//
// Grey is output[1] alone. Each output is then clamped to low..high.
struct Mix {
  int source[3];
  float gain[3];
  float bias[3];
  float from_middle[2];
  float to_middle[2];
  float low[3];
  float high[3];
};

// NHWC and grey use only the first.
struct Destination {
  std::uint8_t* plane[3];
};

using ResizeRows = void (*)(Columns columns, const RowBatch& rows);
using WriteRow = void (*)(const Mix& mix, const Samples& samples, std::ptrdiff_t count,
                          const Destination& to);

struct Kernels {
  const char* name;
  ResizeRows (*resizer)(int run, int sample_bytes);
  // `inputs` is 3, 1, or 0 for a constant colour.
  WriteRow (*writer)(int inputs, int outputs, Layout layout, DType dtype);
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx512SimdeKernels;  // Only in builds for testing.
extern const Kernels kNeonKernels;

const Kernels& active_kernels();

}  // namespace falconet
