#include "falconet/change.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "refuse.hpp"

namespace falconet {
namespace {

// Changed squares are gathered in blocks of this many cells each way, and blocks that touch are one
// area. That joins the head and the feet of a person whose coat is as bright as the background.
constexpr int kBlock = 3;

// The changed squares of one block, or of an area.
struct Changed {
  std::size_t squares = 0;
  CellBox box;

  void add(const Changed& other) {
    box =
        squares == 0
            ? other.box
            : CellBox{std::min(box.left, other.box.left), std::min(box.top, other.box.top),
                      std::max(box.right, other.box.right), std::max(box.bottom, other.box.bottom)};
    squares += other.squares;
  }
};

void check(const Lumas& lumas) {
  if (lumas.width < 1 || lumas.height < 1 || lumas.now == nullptr || lumas.before == nullptr ||
      lumas.watched == nullptr) {
    refuse("lumas: found ", lumas.width, "x", lumas.height, ", expected three planes with cells");
  }
}

// Calls `visit(y, flags, count)` for each row with changed squares. A square is named by its bottom
// right cell, and `flags[x]` is 1 if it has changed.
template <class Visit>
void for_changed_rows(const Lumas& lumas, int threshold, const Visit& visit) {
  const auto width = static_cast<std::size_t>(lumas.width);
  const int limit = 4 * std::clamp(threshold, 0, 255);
  std::vector<std::int16_t> above(width);
  std::vector<std::int16_t> below(width);
  std::vector<std::uint8_t> flags(width);
  for (int y = 0; y < lumas.height; ++y) {
    const std::size_t row = static_cast<std::size_t>(y) * width;
    for (std::size_t x = 0; x < width; ++x) {
      const int difference = lumas.now[row + x] - lumas.before[row + x];
      below[x] = static_cast<std::int16_t>(lumas.watched[row + x] != 0 ? difference : 0);
    }
    int count = 0;
    for (std::size_t x = 1; x < width; ++x) {
      flags[x] = std::abs(above[x - 1] + above[x] + below[x - 1] + below[x]) > limit ? 1 : 0;
      count += flags[x];
    }
    if (y > 0 && count > 0) visit(y, flags, static_cast<std::size_t>(count));
    std::swap(above, below);
  }
}

// Empties the block at `start` and all that are connected with it. The border blocks are empty.
Changed take_area(std::vector<Changed>& blocks, std::size_t columns, std::size_t start) {
  Changed area = std::exchange(blocks[start], {});
  std::vector<std::size_t> open{start};
  while (!open.empty()) {
    const std::size_t corner = open.back() - columns - 1;
    open.pop_back();
    for (std::size_t n = 0; n < 9; ++n) {
      const std::size_t neighbour = corner + (n / 3 * columns) + (n % 3);
      if (blocks[neighbour].squares == 0) continue;
      area.add(std::exchange(blocks[neighbour], {}));
      open.push_back(neighbour);
    }
  }
  return area;
}

void write_reference(const Lumas& lumas, int fade, const std::vector<CellBox>& boxes,
                     std::uint8_t* reference) {
  const auto width = static_cast<std::size_t>(lumas.width);
  const std::size_t cells = width * static_cast<std::size_t>(lumas.height);
  const auto step = static_cast<std::uint8_t>(fade);
  const auto top = static_cast<std::uint8_t>(255 - fade);
  const std::uint8_t* now = lumas.now;
  const std::uint8_t* before = lumas.before;
  for (std::size_t at = 0; at < cells; ++at) {
    // In bytes throughout, so that the compiler takes 16 or more cells at a time.
    const std::uint8_t was = before[at];
    const auto lowest = static_cast<std::uint8_t>(std::max(was, step) - step);
    const auto highest = static_cast<std::uint8_t>(std::min(was, top) + step);
    reference[at] = std::min(std::max(now[at], lowest), highest);
  }
  for (const CellBox& box : boxes) {
    for (int y = box.top; y < box.bottom; ++y) {
      const std::size_t row = static_cast<std::size_t>(y) * width;
      std::copy(now + row + box.left, now + row + box.right, reference + row + box.left);
    }
  }
}

}  // namespace

std::size_t changed_squares(const Lumas& lumas, int threshold) {
  check(lumas);
  std::size_t changed = 0;
  for_changed_rows(lumas, threshold,
                   [&](int, const auto&, std::size_t count) { changed += count; });
  return changed;
}

std::vector<CellBox> moving_boxes(const Lumas& lumas, const MotionOptions& options,
                                  std::uint8_t* reference) {
  check(lumas);
  if (reference == nullptr) refuse("reference: found none, expected a plane");
  const auto block_of = [](int cell) { return static_cast<std::size_t>(cell / kBlock) + 1; };
  const std::size_t columns = block_of(lumas.width) + 2;
  std::vector<Changed> blocks(columns * (block_of(lumas.height) + 2));
  std::vector<std::size_t> used;
  for_changed_rows(lumas, options.threshold, [&](int y, const auto& flags, std::size_t) {
    const auto next = [&](const std::uint8_t* from) {
      const auto left = static_cast<std::size_t>(flags.data() + flags.size() - from);
      return static_cast<const std::uint8_t*>(std::memchr(from, 1, left));
    };
    for (const auto* flag = next(flags.data()); flag != nullptr; flag = next(flag + 1)) {
      const auto x = static_cast<int>(flag - flags.data());
      const std::size_t at = (block_of(y) * columns) + block_of(x);
      if (blocks[at].squares == 0) used.push_back(at);
      blocks[at].add({1, {x - 1, y - 1, x + 1, y + 1}});
    }
  });
  std::vector<CellBox> boxes;
  std::sort(used.begin(), used.end());
  for (const std::size_t at : used) {
    if (blocks[at].squares == 0) continue;
    const Changed area = take_area(blocks, columns, at);
    if (area.squares >= options.min_squares) boxes.push_back(area.box);
  }
  write_reference(lumas, std::clamp(options.fade, 0, 255), boxes, reference);
  return boxes;
}

}  // namespace falconet
