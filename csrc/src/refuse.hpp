// The one way in which the library turns down an argument.
#pragma once

#include <sstream>
#include <stdexcept>

namespace falconet {

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

}  // namespace falconet
