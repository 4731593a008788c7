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
constexpr int kWindowBytes = 16;
constexpr int kWeightOne = 1 << 14;  // The largest power of two that fits a signed 16-bit weight.
constexpr int kPickZero = 0x80;      // Gives a zero byte both in x86's PSHUFB and in Arm's TBL.

// Horizontal taps. Gather instructions are slow or missing, so a run of 4, 2 or 1 neighbouring
// outputs loads one window of the row, and a byte shuffle picks each output's pair of samples.
struct Columns {
  const std::int32_t* windows;  // For each run: where in the row its window starts.
  const std::uint8_t* picks;    // For each output: 4 bytes of the window, as two 16-bit samples.
  const std::int16_t* weights;  // For each output: 2 that add up to kWeightOne.
  std::ptrdiff_t count;         // A multiple of kMaxLanes.
};

struct RowPair {
  const std::uint8_t* upper;
  const std::uint8_t* lower;
  int lower_weight;  // Out of kWeightOne.
  // The next line's rows, to prefetch. Shrinking skips rows, which defeats the hardware's own
  // prefetcher: on a frame that is not in the cache this saves a fifth to a third of the time.
  const std::uint8_t* next_upper;
  const std::uint8_t* next_lower;
};

// Rows of floats, each readable up to the next multiple of kMaxLanes.
struct Samples {
  const float* channel[3];
};

// output[o] = clamp(bias[o] + the sum of gain[o][i] * input[i], low[o], high[o])
struct Mix {
  float gain[3][3];
  float bias[3];
  float low[3];
  float high[3];
};

// NHWC and grey use only the first.
struct Destination {
  std::uint8_t* plane[3];
};

using SampleRow = void (*)(const Columns& columns, const RowPair& rows, float* out);
using WriteRow = void (*)(const Mix& mix, const Samples& samples, std::ptrdiff_t count,
                          const Destination& to);

struct Kernels {
  const char* name;
  SampleRow (*sampler)(int run, int sample_bytes);
  WriteRow (*writer)(int inputs, int outputs, Layout layout, DType dtype);
};

extern const Kernels kPortableKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx512SimdeKernels;  // Only in builds for testing.
extern const Kernels kNeonKernels;

const Kernels& active_kernels();

}  // namespace falconet
