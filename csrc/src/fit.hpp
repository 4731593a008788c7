// The geometry of stretch, letterbox and centre crop.
#pragma once

#include <optional>

#include "falconet/preprocess.hpp"

namespace falconet {

// The part of `crop` that is inside the upright frame, or the whole frame.
Box visible_part(const Frame& frame, const std::optional<Box>& crop);

// The width and height of an upright pixel. The shorter is 1.
Point pixel_size(const Frame& frame);

// `pixel` is the width and height of one unit of `visible`.
Placement fit(const Options& options, const Frame& frame, const Box& visible, const Point& pixel);

}  // namespace falconet
