// The bindings of change.hpp and grouping.hpp. They keep the GIL: the planes are small, and the
// work is done sooner than the GIL would be back.
#pragma once

#include <limits>
#include <utility>
#include <vector>

#include "arguments.hpp"
#include "falconet/change.hpp"
#include "falconet/grouping.hpp"

namespace falconet::regions {

constexpr std::size_t kMaxBoxes = 4096;

// Keeps the arrays alive that `lumas` points into.
class HeldLumas {
 public:
  HeldLumas(const py::handle& now, const py::handle& before, const py::handle& watched)
      : now_(as_numbers<std::uint8_t>("now", now)),
        before_(as_numbers<std::uint8_t>("before", before)),
        watched_(as_numbers<std::uint8_t>("watched", watched)) {
    if (now_.ndim() != 2 || now_.size() > std::numeric_limits<int>::max() ||
        shape_of(before_) != shape_of(now_) || shape_of(watched_) != shape_of(now_)) {
      fail("now: found shape {}, expected that of the other two planes", as_tuple(shape_of(now_)));
    }
  }

  [[nodiscard]] Lumas lumas() const {
    return {static_cast<int>(now_.shape(1)), static_cast<int>(now_.shape(0)), now_.data(),
            before_.data(), watched_.data()};
  }

 private:
  Packed<std::uint8_t> now_;
  Packed<std::uint8_t> before_;
  Packed<std::uint8_t> watched_;
};

inline std::size_t count_changed(const py::object& now, const py::object& before,
                                 const py::object& watched, const py::object& threshold) {
  return changed_squares(HeldLumas(now, before, watched).lumas(), as_int("threshold", threshold));
}

inline py::tuple find_moving(const py::object& now, const py::object& before,
                             const py::object& watched, int threshold, std::size_t min_squares,
                             int fade) {
  const HeldLumas held(now, before, watched);
  const Lumas lumas = held.lumas();
  py::array_t<std::uint8_t> reference(Shape{lumas.height, lumas.width});
  py::list boxes;
  for (const CellBox& box :
       moving_boxes(lumas, {threshold, min_squares, fade}, reference.mutable_data())) {
    boxes.append(py::make_tuple(box.left, box.top, box.right, box.bottom));
  }
  return py::make_tuple(boxes, reference);
}

inline py::list group(const std::vector<Corners>& boxes, const std::vector<double>& max_sides,
                      std::size_t budget) {
  if (boxes.size() > kMaxBoxes || max_sides.size() != boxes.size()) {
    fail("boxes: found {} with {} sides, expected at most {} with a side each", boxes.size(),
         max_sides.size(), kMaxBoxes);
  }
  std::vector<BoxGroup> groups;
  groups.reserve(boxes.size());
  for (std::size_t n = 0; n < boxes.size(); ++n) groups.push_back({boxes[n], max_sides[n], {n}});
  py::list joined;
  for (const BoxGroup& one : join_groups(std::move(groups), budget)) {
    const auto [x1, y1, x2, y2] = one.box;
    joined.append(py::make_tuple(py::make_tuple(x1, y1, x2, y2), one.members));
  }
  return joined;
}

inline void define(py::module_& module) {
  module.def("changed_squares", &count_changed);
  module.def("moving_boxes", &find_moving);
  module.def("group_boxes", &group);
  module.def("pair_boxes", &pair_boxes);
}

}  // namespace falconet::regions
