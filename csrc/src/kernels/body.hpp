// The kernels, written once over a vector type V. Each target's V is in an unnamed namespace,
// which keeps its copy of all this out of the linker's reach. V provides:
//
//   kLanes, Floats             a vector of floats, with splat, load, mul_add and clamp
//   Taps<kRun, kSampleBytes>   the picks and weights of kLanes outputs. Its blend gives those
//                              outputs for one row, scaled by kWeightOne
//   interleave                 three planes of kLanes pixels to packed order
//   store_float32, store_float16, store_uint8   the last truncates, and is given 0 to 255
#pragma once

#include <cstring>

#include "kernels.hpp"

namespace falconet {

template <class V>
class Body {
 public:
  static constexpr Kernels kernels(const char* name) noexcept { return {name, resizer, writer}; }

 private:
  using Floats = typename V::Floats;
  static constexpr std::ptrdiff_t kLanes = V::kLanes;

  template <int kRun, int kSampleBytes>
  static void resize_rows(const Columns columns, const RowBatch& batch) {
    // A copy, since a vector store may alias anything and would force a reload of each field.
    const RowBatch rows = batch;
    std::ptrdiff_t x = 0;
    for (const ColumnBlock* block = columns.begin; block != columns.end; ++block, x += kMaxLanes) {
      // Four windows span about one cache line.
      for (int window = 0; window < kMaxLanes / kRun; window += kCacheLine / kWindowBytes) {
        for (const std::uint8_t* next : rows.next) {
          __builtin_prefetch(next + block->windows[window], 0, 3);
        }
      }
#pragma GCC unroll 4
      for (std::ptrdiff_t lane = 0; lane < kMaxLanes; lane += kLanes) {
        std::int32_t windows[(kLanes + kRun - 1) / kRun];
        for (std::ptrdiff_t i = 0; i * kRun < kLanes; ++i) {
          windows[i] = block->windows[lane / kRun + i];
        }
        const typename V::template Taps<kRun, kSampleBytes> taps(block->picks + 4 * lane,
                                                                 block->weights + 2 * lane);
        for (int row = 0; row < kBatchRows; ++row) {
          V::store_float32(rows.resized[row] + x + lane, taps.blend(rows.source[row], windows));
        }
      }
    }
  }

  template <int kInputs, int kOutputs, Layout kLayout, DType kType>
  class RowWriter {
   public:
    static void write(const Mix& mix, const Samples& samples, std::ptrdiff_t count,
                      const Destination& destination) {
      const RowWriter writer(mix, samples);
      const Destination to = destination;
      std::ptrdiff_t x = 0;
      for (; x + kMaxLanes <= count; x += kMaxLanes) {
        for (int out = 0; out < kOutputs; ++out) {
          __builtin_prefetch(address<kMaxLanes>(to, out, x * kPixelBytes + kWriteAhead), 1, 3);
        }
#pragma GCC unroll 4
        for (std::ptrdiff_t lane = 0; lane < kMaxLanes; lane += kLanes) {
          writer.write_vector(x + lane, to, (x + lane) * kPixelBytes);
        }
      }
      for (; x + kLanes <= count; x += kLanes) writer.write_vector(x, to, x * kPixelBytes);
      if (x == count) return;

      // The tail goes through the same code, by way of a buffer that has room for a whole vector.
      std::uint8_t tail[3][kLanes * kPixelBytes];
      writer.write_vector(x, Destination{{tail[0], tail[1], tail[2]}}, 0);
      for (int plane = 0; plane < (kPacked ? 1 : kOutputs); ++plane) {
        std::memcpy(to.plane[plane] + x * kPixelBytes, tail[plane], (count - x) * kPixelBytes);
      }
    }

   private:
    // A slot has left the cache by the time of its next frame, and a store must fetch its line.
    static constexpr std::ptrdiff_t kWriteAhead = 512;
    static constexpr bool kPacked = kLayout == Layout::kNhwc;
    static constexpr std::ptrdiff_t kFloatBytes = kType == DType::kFloat32 ? 4 : 2;
    static constexpr std::ptrdiff_t kBytes = kType == DType::kUint8 ? 1 : kFloatBytes;
    static constexpr std::ptrdiff_t kPixelBytes = kPacked ? 3 * kBytes : kBytes;

    // Where the three parts of kPixels pixels go.
    template <std::ptrdiff_t kPixels>
    static std::uint8_t* address(const Destination& to, int out, std::ptrdiff_t offset) {
      return (kPacked ? to.plane[0] + out * kPixels * kBytes : to.plane[out]) + offset;
    }

    RowWriter(const Mix& mix, const Samples& samples) {
      for (int i = 0; i < 3; ++i) {
        const int source = mix.source[i];
        const float weight = samples.weight[source];
        const float gain = mix.gain[i] * samples.unit;
        upper_[i] = samples.channel[source];
        lower_[i] = samples.below[source] == nullptr ? upper_[i] : samples.below[source];
        upper_gain_[i] = V::splat(gain * (1 - weight));
        lower_gain_[i] = V::splat(gain * weight);
        bias_[i] = V::splat(mix.bias[i]);
        low_[i] = V::splat(mix.low[i]);
        high_[i] = V::splat(mix.high[i]);
      }
      for (int side = 0; side < 2; ++side) {
        from_middle_[side] = V::splat(mix.from_middle[side]);
        to_middle_[side] = V::splat(mix.to_middle[side]);
      }
    }

    // The blend between the two rows is folded into the gain.
    [[nodiscard]] Floats term(int i, std::ptrdiff_t x) const {
      if constexpr (kInputs == 0) return bias_[i];
      const Floats upper = V::mul_add(V::load(upper_[i] + x), upper_gain_[i], bias_[i]);
      return V::mul_add(V::load(lower_[i] + x), lower_gain_[i], upper);
    }

    [[gnu::always_inline]] void write_vector(std::ptrdiff_t x, const Destination& to,
                                             std::ptrdiff_t offset) const {
      const Floats first = term(0, x);
      const Floats middle = term(1, x);
      const Floats last = term(2, x);
      Floats mixed[3] = {first, middle, last};
      if constexpr (kInputs == 3) {
        mixed[0] = V::mul_add(middle, from_middle_[0], first);
        mixed[1] = V::mul_add(last, to_middle_[1], V::mul_add(first, to_middle_[0], middle));
        mixed[2] = V::mul_add(middle, from_middle_[1], last);
      }
      Floats pixels[kOutputs];
      for (int out = 0; out < kOutputs; ++out) {
        const int i = kOutputs == 1 ? 1 : out;
        pixels[out] = V::clamp(mixed[i], low_[i], high_[i]);
      }
      if constexpr (kPacked) V::interleave(pixels);
      for (int out = 0; out < kOutputs; ++out) {
        std::uint8_t* at = address<kLanes>(to, out, offset);
        if constexpr (kType == DType::kFloat32) V::store_float32(at, pixels[out]);
        if constexpr (kType == DType::kFloat16) V::store_float16(at, pixels[out]);
        if constexpr (kType == DType::kUint8) V::store_uint8(at, pixels[out]);
      }
    }

    const float* upper_[3];
    const float* lower_[3];
    Floats upper_gain_[3];
    Floats lower_gain_[3];
    Floats bias_[3];
    Floats from_middle_[2];
    Floats to_middle_[2];
    Floats low_[3];
    Floats high_[3];
  };

  template <int kSampleBytes>
  static ResizeRows resizer_for(int run) {
    switch (run) {
      case 8: return resize_rows<8, kSampleBytes>;
      case 4: return resize_rows<4, kSampleBytes>;
      case 2: return resize_rows<2, kSampleBytes>;
      default: return resize_rows<1, kSampleBytes>;
    }
  }

  static ResizeRows resizer(int run, int sample_bytes) {
    return sample_bytes == 1 ? resizer_for<1>(run) : resizer_for<2>(run);
  }

  template <int kInputs, DType kType>
  static WriteRow writer_for(int outputs, Layout layout) {
    if (outputs == 1) return RowWriter<kInputs, 1, Layout::kNchw, kType>::write;
    if (layout == Layout::kNchw) return RowWriter<kInputs, 3, Layout::kNchw, kType>::write;
    return RowWriter<kInputs, 3, Layout::kNhwc, kType>::write;
  }

  template <int kInputs>
  static WriteRow writer_for(int outputs, Layout layout, DType dtype) {
    switch (dtype) {
      case DType::kUint8: return writer_for<kInputs, DType::kUint8>(outputs, layout);
      case DType::kFloat16: return writer_for<kInputs, DType::kFloat16>(outputs, layout);
      default: return writer_for<kInputs, DType::kFloat32>(outputs, layout);
    }
  }

  static WriteRow writer(int inputs, int outputs, Layout layout, DType dtype) {
    if (inputs == 0) return writer_for<0>(outputs, layout, dtype);
    return inputs == 1 ? writer_for<1>(outputs, layout, dtype)
                       : writer_for<3>(outputs, layout, dtype);
  }
};

}  // namespace falconet
