// The forms that a model's input can take.
#pragma once

namespace falconet {

enum class Layout { kNchw, kNhwc };
enum class DType { kFloat32, kFloat16, kUint8 };

}  // namespace falconet
