// The geometry of stretch, letterbox and centre crop.
#pragma once

#include <optional>

#include "falconet/preprocess.hpp"

namespace falconet {

// The part of `crop` that is inside the upright frame, or the whole frame.
Box visible_part(const Frame& frame, const std::optional<Box>& crop);

Placement fit(const Options& options, const Frame& frame, const Box& visible);

}  // namespace falconet
