// The geometry of a quadrilateral crop.
#pragma once

#include "falconet/frame.hpp"
#include "falconet/placement.hpp"

namespace falconet {

// Throws std::invalid_argument unless `quad` is convex and its bounds reach into the frame.
void validate(const Quad& quad, const Frame& frame);

// The rectangle at the origin that `quad` is straightened to: the longer of each pair of sides.
// `pixel` is the width and height of one unit of `quad`.
Box straightened(const Quad& quad, const Point& pixel);

// Takes the corners of `size`, a rectangle at the origin, to those of `quad`.
Perspective perspective_onto(const Quad& quad, const Box& size);

Box bounds(const Quad& quad);

}  // namespace falconet
