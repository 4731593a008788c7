#include "picture.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(at, bytes) static_cast<void>(0)
#define ASAN_UNPOISON_MEMORY_REGION(at, bytes) static_cast<void>(0)
#endif

namespace falconet::test {
namespace {

Grid noise(const Frame& frame, int across, int down, Dice& dice) {
  Grid grid{
      (frame.width + across - 1) / across, (frame.height + down - 1) / down, across, down, {}};
  grid.values.resize(static_cast<std::size_t>(grid.width) * grid.height);
  for (int& value : grid.values) value = dice.between(0, (1 << frame.bit_depth) - 1);
  return grid;
}

// Rows hold one sample from each channel of `pattern` in turn, over and over.
Plane pack(Picture& picture, const std::vector<int>& pattern, Dice& dice) {
  const int sample_bytes = picture.frame.bit_depth > 8 ? 2 : 1;
  const Grid& last = picture.channels[pattern.back()];
  const auto row_bytes = static_cast<std::ptrdiff_t>(pattern.size()) * last.width * sample_bytes;
  const std::ptrdiff_t pitch = row_bytes + (dice.one_in(3) ? 0 : dice.between(1, 37));
  const std::ptrdiff_t bytes = pitch * (last.height - 1) + row_bytes;
  std::uint8_t* start = picture.memory.emplace_back(bytes, dice.one_in(2)).data();
  const std::ptrdiff_t stride = dice.one_in(4) ? -pitch : pitch;
  std::uint8_t* top = stride < 0 ? start + bytes - row_bytes : start;

  std::array<std::size_t, 3> taken{};
  for (int y = 0; y < last.height; ++y) {
    std::uint8_t* at = top + y * stride;
    for (int x = 0; x < last.width; ++x) {
      for (const int channel : pattern) {
        const auto value =
            static_cast<std::uint16_t>(picture.channels[channel].values[taken[channel]++]);
        *at = static_cast<std::uint8_t>(value);
        if (sample_bytes == 2) std::memcpy(at, &value, 2);
        at += sample_bytes;
      }
    }
  }
  // The gaps between rows are out of bounds too, though only ASan can tell.
  for (int y = 0; y + 1 < last.height; ++y) {
    ASAN_POISON_MEMORY_REGION(start + y * pitch + row_bytes, pitch - row_bytes);
  }
  return {top, stride};
}

std::vector<std::vector<int>> patterns_of(Format format) {
  switch (format) {
    case Format::kNv12: return {{0}, {1, 2}};
    case Format::kYuyv: return {{0, 1, 0, 2}};
    case Format::kBgr: return {{2, 1, 0}};
    case Format::kRgb: return {{0, 1, 2}};
    case Format::kGray: return {{0}};
    default: return {{0}, {1}, {2}};
  }
}

}  // namespace

Guarded::Guarded(std::size_t bytes, bool guard_at_end) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = (bytes + page - 1) / page * page;
  mapped_bytes_ = usable + 2 * page;
  void* mapping = mmap(nullptr, mapped_bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mapping_ = static_cast<std::uint8_t*>(mapping);
  if (mapping == MAP_FAILED || mprotect(mapping_ + page, usable, PROT_READ | PROT_WRITE) != 0) {
    throw std::runtime_error("cannot map guarded memory");
  }
  data_ = mapping_ + page + (guard_at_end ? usable - bytes : 0);
  ASAN_POISON_MEMORY_REGION(mapping_ + page, usable);
  ASAN_UNPOISON_MEMORY_REGION(data_, bytes);
}

Guarded::~Guarded() {
  ASAN_UNPOISON_MEMORY_REGION(mapping_, mapped_bytes_);
  munmap(mapping_, mapped_bytes_);
}

Picture random_picture(const Frame& frame, Dice& dice) {
  Picture picture{frame, {noise(frame, 1, 1, dice)}, {}};
  const Format format = frame.format;
  const bool half_height = format == Format::kI420 || format == Format::kNv12;
  const bool half_width = half_height || format == Format::kI422 || format == Format::kYuyv;
  while (format != Format::kGray && picture.channels.size() < 3) {
    picture.channels.push_back(noise(frame, half_width ? 2 : 1, half_height ? 2 : 1, dice));
  }
  int plane = 0;
  for (const auto& pattern : patterns_of(format)) {
    picture.frame.planes[plane++] = pack(picture, pattern, dice);
  }
  return picture;
}

}  // namespace falconet::test
