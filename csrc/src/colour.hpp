// Range, colour matrix, channel order and normalisation, folded into one affine map.
#pragma once

#include "falconet/preprocess.hpp"
#include "kernels/kernels.hpp"

namespace falconet {

// How many of the frame's channels the output depends on: grey needs only the luma of YUV.
int channels_read(const Frame& frame, Order order);

Mix picture_mix(const Frame& frame, const Options& options);

// The padding goes through the kernels too, so that it is rounded just as pixels are.
Mix padding_mix(const Options& options);

}  // namespace falconet
