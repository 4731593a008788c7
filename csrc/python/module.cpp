// falconet._core: checks numpy arrays, and hands their memory to the library without the GIL.
// falconet.preprocess is its public face.
#include <algorithm>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "analytics.hpp"
#include "arguments.hpp"
#include "detections.hpp"
#include "falconet/classes.hpp"
#include "falconet/nms.hpp"
#include "falconet/preprocess.hpp"
#include "falconet/simd.hpp"
#include "regions.hpp"

namespace falconet {
namespace {

// At most one is set.
struct Crop {
  std::optional<Box> box;
  std::optional<Quad> quad;
};

Crop as_crop(const py::handle& value) {
  if (value.is_none()) return {};
  const auto numbers = as_numbers<double>("crop", value);
  const double* at = numbers.data();
  if (shape_of(numbers) == Shape{4}) return {Box{at[0], at[1], at[2], at[3]}, {}};
  if (shape_of(numbers) != Shape{4, 2}) {
    fail("crop: found {!r:.80}, expected x1, y1, x2, y2 or four corners", value);
  }
  return {{}, Quad{{{at[0], at[1]}, {at[2], at[3]}, {at[4], at[5]}, {at[6], at[7]}}}};
}

Layout as_layout(const py::handle& value) {
  return choose<Layout>("layout", value, {{"nchw", Layout::kNchw}, {"nhwc", Layout::kNhwc}});
}

std::array<double, 3> per_channel(const char* name, const py::handle& value, Order order) {
  const auto array = as_numbers<double>(name, value);
  const double* at = array.data();
  if (array.size() == 1) return {at[0], at[0], at[0]};
  if (array.size() != 3) fail("{}: found {!r:.80}, expected one number or three", name, value);
  if (order == Order::kGray && (at[0] != at[1] || at[0] != at[2])) {
    fail("{}: found {!r}, expected one number for order 'gray'", name, value);
  }
  return {at[0], at[1], at[2]};
}

// Frames

struct HeldFrame {
  Frame frame;
  std::vector<py::array> arrays;  // Keeps the planes alive.
};

// The frame's size is that of its first plane.
void read_size(Frame& frame, const char* name, const py::array& array) {
  const int samples = plane_shape(frame, 0).samples;
  const Shape shape = shape_of(array);
  const bool flat_yuyv = samples == 2 && shape.size() == 2 && shape[1] % 2 == 0;
  const bool usual = samples == 1 ? shape.size() == 2 : shape.size() == 3 && shape[2] == samples;
  if (!usual && !flat_yuyv) {
    const std::array<const char*, 3> expected{"(h, w)", "(h, w, 2) or (h, 2w)", "(h, w, 3)"};
    fail("{}: found shape {}, expected {}", name, as_tuple(shape), expected[samples - 1]);
  }
  const py::ssize_t width = flat_yuyv ? shape[1] / 2 : shape[1];
  if (std::min(width, shape[0]) < 1 || std::max(width, shape[0]) > kMaxFrameSide) {
    fail("{}: found shape {}, expected 1 to {} pixels a side", name, as_tuple(shape),
         kMaxFrameSide);
  }
  frame.width = static_cast<int>(width);
  frame.height = static_cast<int>(shape[0]);
}

Plane as_plane(const char* name, const py::array& array, const PlaneShape& wanted) {
  const Shape shape = shape_of(array);
  const Shape flat{wanted.rows, py::ssize_t{wanted.columns} * wanted.samples};
  const Shape nested{wanted.rows, wanted.columns, wanted.samples};
  if (wanted.samples == 1 && shape != flat) {
    fail("{}: found shape {}, expected {}", name, as_tuple(shape), as_tuple(flat));
  }
  if (shape != flat && shape != nested) {
    fail("{}: found shape {}, expected {} or {}", name, as_tuple(shape), as_tuple(nested),
         as_tuple(flat));
  }
  py::ssize_t packed = wanted.sample_bytes;
  for (py::ssize_t axis = array.ndim() - 1; axis > 0; packed *= shape[axis--]) {
    if (shape[axis] > 1 && array.strides(axis) != packed) {
      fail("{}: found strides {}, expected {} on axis {}: only rows may have gaps or run backwards",
           name, array.attr("strides"), packed, axis);
    }
  }
  return {array.data(), array.strides(0)};
}

HeldFrame make_frame(const py::object& format, const py::dict& planes, const py::object& matrix,
                     bool full_range, const py::object& bit_depth, const py::object& rotation) {
  HeldFrame held;
  Frame& frame = held.frame;
  frame.format = choose<Format>("format", format,
                                {{"i420", Format::kI420},
                                 {"i422", Format::kI422},
                                 {"i444", Format::kI444},
                                 {"nv12", Format::kNv12},
                                 {"yuyv", Format::kYuyv},
                                 {"bgr", Format::kBgr},
                                 {"rgb", Format::kRgb},
                                 {"gray", Format::kGray}});
  frame.matrix = choose<Matrix>(
      "matrix", matrix,
      {{"bt601", Matrix::kBt601}, {"bt709", Matrix::kBt709}, {"bt2020", Matrix::kBt2020}});
  frame.full_range = full_range;
  frame.bit_depth = as_int("bit_depth", bit_depth);
  frame.rotation = as_int("rotation", rotation);
  if (static_cast<int>(planes.size()) != plane_count(frame.format)) {
    fail("planes: found {}, expected {}", planes.size(), plane_count(frame.format));
  }
  const auto dtype =
      frame.bit_depth > 8 ? py::dtype::of<std::uint16_t>() : py::dtype::of<std::uint8_t>();
  int index = 0;
  for (const auto& [key, value] : planes) {
    const std::string name = py::str(key);
    const py::array& array = held.arrays.emplace_back(as_array(name.c_str(), value, dtype));
    if (index == 0) read_size(frame, name.c_str(), array);
    frame.planes[index] = as_plane(name.c_str(), array, plane_shape(frame, index));
    ++index;
  }
  validate(frame);
  return held;
}

HeldFrame rotated(HeldFrame held, const py::object& degrees) {
  Frame& frame = held.frame;
  const int before = std::exchange(frame.rotation, as_int("degrees", degrees));
  validate(frame);
  if (frame.sideways()) {
    frame.pixel_aspect = 1 / frame.pixel_aspect;
    if (auto& size = frame.nominal_size) std::swap(size->width, size->height);
  }
  frame.rotation = (before + frame.rotation) % 360;
  return held;
}

HeldFrame with_pixel_aspect(HeldFrame held, double pixel_aspect) {
  held.frame.pixel_aspect = pixel_aspect;
  validate(held.frame);
  return held;
}

HeldFrame with_size(HeldFrame held, const py::object& width, const py::object& height) {
  held.frame.nominal_size = Size{as_int("width", width), as_int("height", height)};
  held.frame.pixel_aspect = 1;
  validate(held.frame);
  return held;
}

std::pair<int, int> resolution_of(const HeldFrame& held) {
  const auto [width, height] = held.frame.resolution();
  return {width, height};
}

// Preprocessing

Preprocessor make_preprocessor(const py::kwargs& given) {
  Options options;
  options.width = as_int("width", given["width"]);
  options.height = as_int("height", given["height"]);
  options.fit = choose<Fit>("fit", given["fit"],
                            {{"stretch", Fit::kStretch},
                             {"letterbox", Fit::kLetterbox},
                             {"crop", Fit::kCrop},
                             {"height", Fit::kHeight}});
  options.align = choose<Align>("align", given["align"],
                                {{"center", Align::kCenter}, {"top-left", Align::kTopLeft}});
  options.crop_fraction = py::float_(given["crop_fraction"]);
  options.order =
      choose<Order>("order", given["order"],
                    {{"rgb", Order::kRgb}, {"bgr", Order::kBgr}, {"gray", Order::kGray}});
  options.layout = as_layout(given["layout"]);
  options.dtype = choose<DType>(
      "dtype", given["dtype"],
      {{"float32", DType::kFloat32}, {"float16", DType::kFloat16}, {"uint8", DType::kUint8}});
  options.pad = per_channel("pad", given["pad"], options.order);
  options.mean = per_channel("mean", given["mean"], options.order);
  options.std = per_channel("std", given["std"], options.order);
  return Preprocessor(options);
}

Shape output_shape(const Preprocessor& prepare) {
  const Options& options = prepare.options();
  if (options.layout == Layout::kNchw)
    return {1, prepare.channels(), options.height, options.width};
  return {1, options.height, options.width, prepare.channels()};
}

py::dtype output_dtype(const Preprocessor& prepare) {
  switch (prepare.options().dtype) {
    case DType::kUint8: return py::dtype::of<std::uint8_t>();
    case DType::kFloat16: return py::dtype("float16");
    default: return py::dtype::of<float>();
  }
}

void run(const Preprocessor& prepare, const HeldFrame& held, const py::object& out,
         const py::object& crop) {
  const auto [box, quad] = as_crop(crop);
  py::array array = as_array("out", out, output_dtype(prepare));
  const Shape found = shape_of(array);
  const Shape batch = output_shape(prepare);
  const Shape single(batch.begin() + 1, batch.end());
  if (found != batch && found != single) {
    fail("out: found shape {}, expected {} or {}", as_tuple(found), as_tuple(batch),
         as_tuple(single));
  }
  if ((array.flags() & py::array::c_style) == 0) {
    fail("out: found strides {}, expected a C-contiguous array", array.attr("strides"));
  }
  if (!array.writeable()) fail("out: found a read-only array, expected a writable one");
  void* data = array.mutable_data();
  if (reinterpret_cast<std::uintptr_t>(data) % array.itemsize() != 0) {
    fail("out: found a misaligned array, expected one aligned to {} bytes", array.itemsize());
  }
  const auto bytes = static_cast<std::size_t>(array.nbytes());
  const py::gil_scoped_release released;
  if (quad) {
    prepare.run_quad(held.frame, data, bytes, *quad);
  } else {
    prepare.run(held.frame, data, bytes, box);
  }
}

Placement place(const Preprocessor& prepare, const HeldFrame& held, const py::object& crop) {
  const auto [box, quad] = as_crop(crop);
  return quad ? prepare.quad_placement(held.frame, *quad) : prepare.placement(held.frame, box);
}

std::pair<double, double> size_of(const HeldFrame& held, const py::object& crop) {
  const auto [box, quad] = as_crop(crop);
  const Box size = quad ? quad_size(held.frame, *quad) : crop_size(held.frame, box);
  return {size.width(), size.height()};
}

// Boxes

py::array_t<float> to_source(const Placement& placement, const py::object& given) {
  const auto boxes = as_boxes<double>(given);
  py::array_t<float> mapped(shape_of(boxes));
  const double* from = boxes.data();
  float* to = mapped.mutable_data();
  for (py::ssize_t row = 0; row < boxes.shape(0); ++row, from += 4) {
    const Box box = placement.to_source({from[0], from[1], from[2], from[3]});
    for (const double edge : {box.x1, box.y1, box.x2, box.y2}) *to++ = static_cast<float>(edge);
  }
  return mapped;
}

py::array_t<float> points_to_source(const Placement& placement, const py::object& given) {
  const auto points = as_numbers<double>("points", given);
  const Shape shape = shape_of(points);
  if (shape.empty() || shape.back() != 2)
    fail("points: found shape {}, expected (..., 2)", as_tuple(shape));
  py::array_t<float> mapped(shape);
  const double* from = points.data();
  float* to = mapped.mutable_data();
  for (py::ssize_t at = 0; at < points.size(); at += 2) {
    const Point point = placement.point_to_source({from[at], from[at + 1]});
    to[at] = static_cast<float>(point.x);
    to[at + 1] = static_cast<float>(point.y);
  }
  return mapped;
}

py::array_t<std::int64_t> suppress(const py::object& given_boxes, const py::object& given_scores,
                                   double iou, const py::object& given_classes,
                                   std::optional<py::ssize_t> limit) {
  if (limit && *limit < 0) fail("limit: found {}, expected 0 or more", *limit);
  const auto boxes = as_boxes<float>(given_boxes);
  const auto scores = one_for_each_box<float>("scores", given_scores, boxes.shape(0));
  Candidates candidates{static_cast<std::size_t>(boxes.shape(0)), boxes.data(), scores.data()};
  Packed<std::int64_t> classes;
  if (!given_classes.is_none()) {
    classes = one_for_each_box<std::int64_t>("classes", given_classes, boxes.shape(0));
    candidates.classes = classes.data();
  }
  std::vector<std::int64_t> kept;
  {
    const py::gil_scoped_release released;
    kept = nms(candidates, iou, limit);
  }
  return py::array_t<std::int64_t>(static_cast<py::ssize_t>(kept.size()), kept.data());
}

// Masks

py::array_t<std::int32_t> classify(const py::object& given, const py::object& given_width,
                                   const py::object& given_height, const py::object& layout) {
  const auto array = as_numbers<float>("scores", given);
  if (array.ndim() != 3 || array.size() == 0 || array.size() > std::numeric_limits<int>::max()) {
    fail("scores: found shape {}, expected three dimensions and 1 to 2^31 values",
         as_tuple(shape_of(array)));
  }
  const auto side = [&](int axis) { return static_cast<int>(array.shape(axis)); };
  const Scores scores = as_layout(layout) == Layout::kNchw
                            ? Scores{array.data(), side(0), side(2), side(1), Layout::kNchw}
                            : Scores{array.data(), side(2), side(1), side(0), Layout::kNhwc};
  const int width = as_int("width", given_width);
  const int height = as_int("height", given_height);
  std::vector<std::int32_t> found;
  {
    const py::gil_scoped_release released;
    found = best_classes(scores, width, height);
  }
  return py::array_t<std::int32_t>(Shape{height, width}, found.data());
}

void define(py::module_& module) {
  py::class_<HeldFrame>(module, "Frame")
      .def(py::init(&make_frame))
      .def("rotated", &rotated)
      .def("with_pixel_aspect", &with_pixel_aspect)
      .def("with_size", &with_size)
      .def_property_readonly("resolution", &resolution_of)
      .def_property_readonly("pixel_aspect",
                             [](const HeldFrame& it) { return it.frame.pixel_aspect; })
      .def_property_readonly("width", [](const HeldFrame& it) { return it.frame.upright_width(); })
      .def_property_readonly("height",
                             [](const HeldFrame& it) { return it.frame.upright_height(); });

  py::class_<Placement>(module, "Placement", "Where a frame landed in a model's input.")
      .def("to_source", &to_source, py::arg("boxes"),
           "Map (N, 4) boxes from model-input pixels to upright frame pixels, clipped to the "
           "frame.")
      .def("points_to_source", &points_to_source, py::arg("points"),
           "Map (..., 2) points from model-input pixels to upright frame pixels, not clipped.")
      .def_property_readonly(
          "window",
          [](const Placement& it) {
            return py::make_tuple(it.left, it.top, it.left + it.width, it.top + it.height);
          },
          "The x1, y1, x2, y2 of the model's input that hold the picture; the rest is padding.");

  py::class_<Preprocessor>(module, "Preprocessor")
      .def(py::init(&make_preprocessor))
      .def_property_readonly("width", [](const Preprocessor& it) { return it.options().width; })
      .def_property_readonly("height", [](const Preprocessor& it) { return it.options().height; })
      .def_property_readonly("shape",
                             [](const Preprocessor& it) { return as_tuple(output_shape(it)); })
      .def_property_readonly("dtype", &output_dtype)
      .def("run", &run)
      .def("placement", &place);

  analytics::define_tracking(module);
  analytics::define_rules(module);

  module.def("crop_size", &size_of);
  module.def("best_classes", &classify);
  regions::define(module);
  module.def("nms", &suppress);
  module.def("decode_cells", &detections::from_cells);
  module.def("decode_sides", &detections::from_sides);
  module.def("select", &detections::selected);
  module.def("all_finite", &detections::finite);
  module.def("simd_target", &simd_target);
  module.def("simd_targets", &simd_targets);
  module.def("force_simd_target", &force_simd_target);
}

}  // namespace
}  // namespace falconet

PYBIND11_MODULE(_core, module) { falconet::define(module); }
