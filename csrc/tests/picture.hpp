// Random pictures, laid out so that a stray read or write is fatal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <vector>

#include "dice.hpp"
#include "falconet/frame.hpp"

namespace falconet::test {

// Memory that either ends or starts at a page that may not be touched.
class Guarded {
 public:
  Guarded(std::size_t bytes, bool guard_at_end);
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded();

  [[nodiscard]] std::uint8_t* data() const { return data_; }

 private:
  std::uint8_t* mapping_;
  std::size_t mapped_bytes_;
  std::uint8_t* data_;
};

// One colour channel as plain numbers, for the reference.
struct Grid {
  int width;
  int height;
  int pixels_across;  // How many pixels of the picture one sample covers.
  int pixels_down;
  std::vector<int> values;
};

struct Picture {
  Frame frame;
  std::vector<Grid> channels;  // Y, U, V or R, G, B; or just Y.
  std::list<Guarded> memory;
};

// Gives `frame` planes of noise, with random strides.
Picture random_picture(const Frame& frame, Dice& dice);

}  // namespace falconet::test
